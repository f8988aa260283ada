"""Mail over IMAP and SMTP: accounts, the tools, and the event `mail.received`."""
