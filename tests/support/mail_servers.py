"""Dovecot 2.3 or 2.4 and an aiosmtpd server on loopback. Every name is a user, and all have the same password."""

import grp
import json
import logging
import os
import pwd
import re
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
from base64 import b64decode
from contextlib import ExitStack, contextmanager, suppress
from email import message_from_bytes, policy
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import Path

import psutil
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import MISSING, AuthResult
from imapclient import IMAPClient

from tests.support.harness import until
from tests.support.scripted.proxy import make_certificates
from tests.support.scripted.site import Site

logging.getLogger("mail.log").setLevel(logging.ERROR)  # aiosmtpd warns of its own code at each sign-in

PASSWORD = "correct-horse-battery"
SETTINGS = """
base_dir = {root}/run
state_dir = {root}/state
log_path = {root}/log
listen = 127.0.0.1
protocols = imap
default_internal_user = {user}
default_internal_group = {group}
default_login_user = {user}
first_valid_uid = 1
auth_failure_delay = 0
auth_mechanisms = plain xoauth2
auth_username_chars =
mail_fsync = never
mail_max_userip_connections = 100
ssl = yes
namespace inbox {{
  inbox = yes
  mailbox "Sent Items" {{
    special_use = \\Sent
    auto = create
  }}
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {imap}
  }}
  inet_listener imaps {{
    port = {imaps}
  }}
}}
"""
SETTINGS_BEFORE_2_4 = """
ssl_cert = <{root}/site.crt
ssl_key = <{root}/site.key
mail_location = maildir:{root}/mail/%u
passdb {{
  driver = oauth2
  mechanisms = xoauth2
  args = {root}/oauth2
}}
passdb {{
  driver = static
  mechanisms = plain
  args = "password={password}"
}}
userdb {{
  driver = static
  args = uid={uid} gid={gid} home={root}/mail/%u
}}
"""
SETTINGS_SINCE_2_4 = """
dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0
ssl_server_cert_file = {root}/site.crt
ssl_server_key_file = {root}/site.key
mail_driver = maildir
mail_path = {root}/mail/%{{user}}
oauth2 {{
  {oauth2}
  introspection_mode = auth
}}
passdb static {{
  static_password = {password}
}}
userdb static {{
  fields {{
    uid = {uid}
    gid = {gid}
    home = {root}/mail/%{{user}}
  }}
}}
"""
DOVECOT = shutil.which("dovecot", path=f"{os.environ['PATH']}:/usr/sbin")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def letter(subject="Hello", body="Some words.", sender="Ada <ada@example.org>", html=None, **headers):
    message = EmailMessage(policy.SMTP)
    usual = {"From": sender, "Subject": subject, "Date": formatdate(), "Message_ID": make_msgid(domain="example.org")}
    for name, value in (usual | headers).items():
        message[name.replace("_", "-")] = value
    message.set_content(html or body, "html" if html else "plain")
    return message


class MailServers:
    def __init__(self):
        # Dovecot serves no mail as root, and its user cannot enter pytest's folders.
        self.user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        self.root = Path(tempfile.mkdtemp(prefix="dovecot-"))
        self.site = Site(self.root)
        self.site.pages["/tokeninfo"] = self._token_info
        with ExitStack() as stack:  # held together, so that they differ
            held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
            self.imap, self.imaps, self.smtp = (each.getsockname()[1] for each in held)
        self.ca = str(self.root / "ca.crt")
        self.sent = []  # the envelopes that SMTP accepted
        self.after_data = lambda server, envelope: None
        self.user_of = lambda token: None  # whose mail an OAuth access token opens

    def __enter__(self):
        make_certificates(self.root, "mail.example.test")
        self._configure()
        self.hand_over(self.root)
        self.start_imap()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.root / "site.pem")
        options = {"tls_context": tls, "require_starttls": True, "auth_required": True, "authenticator": _check}
        self.controller = Controller(self, "127.0.0.1", self.smtp, server_hostname="mail", ready_timeout=30, **options)
        self.controller.start()
        return self

    def __exit__(self, *exception):
        self.controller.stop()
        self.stop_imap()
        self.site.__exit__()
        shutil.rmtree(self.root, ignore_errors=True)

    def _configure(self):
        oauth2 = f"tokeninfo_url = {self.site.url}/tokeninfo?\nusername_attribute = email"
        (self.root / "oauth2").write_text(oauth2)
        is_old = subprocess.check_output([DOVECOT, "--version"]).startswith(b"2.3.")
        settings = ((SETTINGS_BEFORE_2_4 if is_old else SETTINGS_SINCE_2_4) + SETTINGS).format(
            root=self.root,
            user=self.user.pw_name,
            uid=self.user.pw_uid,
            group=grp.getgrgid(self.user.pw_gid).gr_name,
            gid=self.user.pw_gid,
            password=PASSWORD,
            oauth2=oauth2,
            imap=self.imap,
            imaps=self.imaps,
        )
        (self.root / "conf").write_text(settings)

    def _token_info(self, request):
        """Dovecot asks here whose token it was given."""
        user = self.user_of(request.path.partition("?")[2])
        status, answer = (200, {"email": user}) if user else (401, {"error": "invalid_token"})
        return status, {"Content-Type": "application/json"}, json.dumps(answer).encode()

    def hand_over(self, folder):
        for path in [folder, *folder.rglob("*")]:
            os.chown(path, self.user.pw_uid, self.user.pw_gid)

    def start_imap(self):
        user = {"user": self.user.pw_uid, "group": self.user.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
        self.dovecot = subprocess.Popen([DOVECOT, "-F", "-c", self.root / "conf"], start_new_session=True, **user)

        def greets():
            assert self.dovecot.poll() is None
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.imap), 5) as connection:
                return connection.recv(4) == b"* OK"

        until(greets, what="Dovecot")

    def stop_imap(self):
        """With every connection, as a crash would."""
        for process in [psutil.Process(self.dovecot.pid), *psutil.Process(self.dovecot.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        self.dovecot.wait()
        (self.root / "run/master.pid").unlink(missing_ok=True)

    @property
    def urls(self):
        return {"imap": f"imaps://127.0.0.1:{self.imaps}", "smtp": f"smtp://127.0.0.1:{self.smtp}"}

    @contextmanager
    def client(self, address, folder="INBOX"):
        with IMAPClient("127.0.0.1", self.imap, ssl=False) as client:
            client.plain_login(address, PASSWORD)
            if not client.folder_exists(folder):
                client.create_folder(folder)
            client.select_folder(folder, readonly=True)
            yield client

    def deliver(self, address, *messages, folder="INBOX", at=None):
        with self.client(address, folder) as client:
            for message in messages:
                client.append(folder, bytes(message), msg_time=at)

    def held(self, address, folder="INBOX"):
        """Each message of a folder, with its flags."""
        with self.client(address, folder) as client:
            found = client.fetch(client.search(), ["BODY.PEEK[]", "FLAGS"]).values()
            return [(parsed(data[b"BODY[]"]), set(data[b"FLAGS"]) - {rb"\Recent"}) for data in found]

    def sent_by(self, address):
        return [envelope for envelope in self.sent if envelope.mail_from == address]

    async def handle_RCPT(self, server, session, envelope, address, options):
        return "550 5.1.1 No such user" if address.startswith("nobody@") else MISSING

    async def handle_DATA(self, server, session, envelope):
        self.sent.append(envelope)
        self.after_data(server, envelope)
        return "250 OK"

    async def auth_XOAUTH2(self, server, arguments):
        user, token = re.fullmatch("user=(.+)\1auth=Bearer (.+)\1\1", b64decode(arguments[1]).decode()).groups()
        return AuthResult(success=self.user_of(token) == user, handled=False)


def _check(server, session, envelope, mechanism, given):
    return AuthResult(success=given.password == PASSWORD.encode(), handled=False)


def parsed(raw):
    return message_from_bytes(raw, policy=policy.default)
