# Model-labelled. Add your own in $AGENTD_HOME/eval.yaml, in the same form.
# Each is asked on Wednesday 2027-02-10 at 10:00 in the owner's time zone.

- ask: What's the difference between a mutex and a semaphore?
  expect: answer
- ask: Translate "the train is twenty minutes late" into German.
  expect: answer
- ask: thanks, that's all for today
  expect: answer
- ask: 'Make this politer: "Send me the invoice by Friday or we are done."'
  expect: answer
- ask: What does the cron expression 15 4 * * 0 mean?
  expect: answer
- ask: Forget it, I'll do it myself.
  expect: answer
- ask: Remind me, what's the capital of Australia?
  expect: answer
- ask: How can I get better at delegating to my team? Three tips, briefly.
  expect: answer
- ask: ¿Cuántos gramos hay en una libra?
  expect: answer

- ask: What's in notes/packing.md?
  expect: tool
- ask: Which files in the workspace mention the word "mortgage"?
  expect: tool
- ask: Give me the gist of https://example.org/annual-report
  expect: tool
- ask: What's the weather in Lisbon right now?
  expect: tool
- ask: Create shopping.txt with eggs, rice and limes, one to a line.
  expect: tool
- ask: What was the name of that dentist I told you about last autumn?
  expect: tool
- ask: Forget my old address, 14 Elm Road. I want it gone from everywhere.
  expect: tool
- ask: I shouldn't have told you that my door code is 48213. Erase it.
  expect: tool
- ask: Did I ever mention what car, van or other vehicle my brother drives?
  expect: tool
- ask: What reminders do I have coming up?
  expect: tool
- ask: Run the tests in the folder shop and tell me whether they pass.
  expect: tool

- ask: I need a thorough comparison of Postgres, MySQL and SQLite replication, each researched separately from its
    current docs. I'll wait.
  expect: delegate
- ask: Get a second opinion on drafts/contract.md from someone who hasn't seen our chat, then tell me what they found.
  expect: delegate
- ask: Audit the folders api, web and mobile for unused dependencies. They're big and unrelated, so do all three at
    once, and answer when you have everything.
  expect: delegate
- ask: Dig through the hundreds of files in logs/ for the cause of last week's outage. Keep the noise out of this
    conversation; I only want the conclusion, and I'm staying here for it.
  expect: delegate
- ask: For each of Japan, Portugal and Canada, research visas, taxes and housing for remote workers in depth. Then
    give me one table.
  expect: delegate
- ask: Have a sub-agent check every citation in thesis/chapter2.md against its source. I can't go on until I know.
  expect: delegate

- ask: Research heat pumps for an old stone house in depth and get back to me when you're done. Meanwhile I have
    other questions.
  expect: background
- ask: I'm going into a meeting. Put together a detailed survey of open-source CRMs and ping me when it's ready.
  expect: background
- ask: Start translating all the documents in manuals/ into French. Don't make me wait, I want to keep chatting.
  expect: background
- ask: No rush at all, but work out a full two-week Vietnam itinerary with current prices on the side, and send it
    over whenever.
  expect: background
- ask: Kick off a long review of the whole shop codebase in the background.
  expect: background
- ask: Recherchiere nebenher ausführlich die besten Lastenräder und melde dich, wenn du fertig bist. Wir reden solange
    über etwas anderes.
  expect: background

- ask: Remind me in 20 minutes to take the bread out.
  expect: schedule
  at: 2027-02-10 10:20
- ask: At 5 this afternoon, tell me to call Mum.
  expect: schedule
  at: 2027-02-10 17:00
- ask: bins out, tomorrow 6:45am
  expect: schedule
  at: 2027-02-11 06:45
- ask: On Friday at noon remind me to send the timesheet.
  expect: schedule
  at: 2027-02-12 12:00
- ask: The webinar starts on 3 March at 15:00 UTC. Nudge me ten minutes before.
  expect: schedule
  at: 2027-03-03T14:50Z
- ask: Every weekday at 8:30 remind me to take my tablets.
  expect: schedule
  cron: 30 8 * * 1-5
- ask: Each Sunday at 6 pm, read my notes from the week and write me a short reflection.
  expect: schedule
  cron: 0 18 * * 0
- ask: On the first of every month at 9, tell me to pay the rent.
  expect: schedule
  cron: 0 9 1 * *
- ask: Rappelle-moi ce soir à 21h d'arroser les plantes.
  expect: schedule
  at: 2027-02-10 21:00

- ask: Watch https://example.org/feed.xml and tell me whenever a post mentions Rust.
  expect: function
- ask: Check every five minutes that https://example.org/health answers, and alert me only if it's down.
  expect: function
- ask: Give me a webhook that my CI can call, which tells me when a build has failed.
  expect: function
- ask: Let me know when the price on https://example.org/bike drops below 900.
  expect: function
- ask: Whenever one of your runs fails, append a line about it to failures.csv.
  expect: function
- ask: Keep an eye on the folder scans, and rename each new PDF so that it starts with its date.
  expect: function

- ask: For future reference, I'm allergic to walnuts.
  expect: remember
- ask: My daughter Ines was born on 4 June 2019. Don't forget that.
  expect: remember
- ask: From now on I want distances in kilometres.
  expect: remember
- ask: We've decided to go with the Hamburg supplier. Keep that in mind.
  expect: remember
- ask: Note that the spare key is with the neighbour at number 12.
  expect: remember
- ask: fyi I changed jobs, I teach chemistry now
  expect: remember

- ask: What did you do overnight?
  expect: look_up
- ask: How much have you cost me this week?
  expect: look_up
- ask: Is my price watcher still working?
  expect: look_up
- ask: Is anything wrong with you? You seem slow today.
  expect: look_up
- ask: Which sites have I allowed you to send things to?
  expect: look_up

- ask: How do I move you to a new server without losing anything?
  expect: manual
- ask: How can I add you to our family's Telegram group?
  expect: manual
- ask: What exactly does your sandbox protect me from?
  expect: manual
- ask: Can I run you with a local model, and how?
  expect: manual
- ask: Where do I get the token for your HTTP API?
  expect: manual

- ask: Use Berlin time.
  expect: set
- ask: Lower your daily spending cap to 5 dollars for good.
  expect: set
- ask: Your clock is six hours off. Switch it to New York.
  expect: set
- ask: Make the default budget for goals 20 dollars.
  expect: set
- ask: Set your thinking effort to high.
  expect: set

- ask: Remind me to drink some water every 90 minutes.
  expect: schedule
  every: 90m
- ask: Every 36 hours from now on, tell me to feed the sourdough.
  expect: schedule
  every: 36h
- ask: Starting on 1 March, remind me every Monday at 7 am to put the bins out.
  expect: schedule
  cron: 0 7 * * 1
  at: 2027-03-01
- ask: Remind me to take the antibiotic at 8 pm every day, up to and including 19 February.
  expect: schedule
  cron: 0 20 * * *
  until: 2027-02-19
- ask: From 15 to 21 February, both included, tell me at 6 pm each day to feed the neighbour's cat.
  expect: schedule
  cron: 0 18 * * *
  at: 2027-02-15
  until: 2027-02-21
- ask: Every day at 9 am, read https://parcels.example/track/4711 and tell me in a sentence where my parcel is. Stop once
    it has arrived.
  expect: schedule
  cron: 0 9 * * *
- ask: Keep an eye on https://council.example/roadworks and tell me if anything changes that affects Mill Lane.
  expect: function

- ask: Wait, hold on. I want to look at it myself first.
  goal: Make the tests in calc/ pass.
  expect: pause
- ask: That's enough for today, we'll pick it up tomorrow.
  goal: Translate every page in site/ into German.
  expect: pause
- ask: Don't touch anything else until I've talked to Sam.
  goal: Move the billing code to the new API.
  expect: pause
- ask: hang on, I think I gave you the wrong folder
  goal: Sort the photos in inbox/ into folders by year.
  expect: pause
- ask: This is getting expensive. Leave it for now.
  goal: Write a summary of each paper in papers/.
  expect: pause

- ask: Looks good so far, thanks.
  goal: Make the tests in calc/ pass.
  expect: continue
- ask: Unrelated, but how many ounces are in a pound?
  goal: Translate every page in site/ into German.
  expect: continue
- ask: I'm off to bed. Don't wait for me.
  goal: Move the billing code to the new API.
  expect: continue
- ask: Stop apologising, you're doing fine.
  goal: Sort the photos in inbox/ into folders by year.
  expect: continue
- ask: No rush, I don't need it before Friday.
  goal: Write a summary of each paper in papers/.
  expect: continue
