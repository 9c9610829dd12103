"""An SSH server that asks questions, which OpenSSH does only with PAM. The user name chooses the login.

password  keyboard-interactive, with a password
code      a key, then a code that is good once
open      nothing, after a banner and a wait
"""

import select
import socket
import sys
import threading
import time

import paramiko

ADDRESS, PORT, HOST_KEY, PASSWORD = sys.argv[1:]
used_codes = set()


class Server(paramiko.ServerInterface):
    def __init__(self):
        self.user = None
        self.has_key = False
        self.ports = {}

    def get_allowed_auths(self, username):
        return "publickey" if username == "code" and not self.has_key else "keyboard-interactive"

    def get_banner(self):
        return "Approve at https://sso.example/5678\n", "en"

    def check_auth_none(self, username):
        if username != "open":
            return paramiko.AUTH_FAILED
        time.sleep(2.5)
        return paramiko.AUTH_SUCCESSFUL

    def check_auth_publickey(self, username, key):
        self.has_key = username == "code"
        return paramiko.AUTH_PARTIALLY_SUCCESSFUL if self.has_key else paramiko.AUTH_FAILED

    def check_auth_interactive(self, username, submethods):
        self.user = username
        if username == "password":
            return paramiko.InteractiveQuery("", "", ("Password: ", False))
        if self.has_key:
            return paramiko.InteractiveQuery("", "Open your authenticator.", ("Verification code: ", True))
        return paramiko.AUTH_FAILED

    def check_auth_interactive_response(self, responses):
        (answer,) = responses
        is_right = answer == PASSWORD if self.user == "password" else answer.isdigit() and answer not in used_codes
        used_codes.add(answer)
        print("accepted" if is_right else "refused", flush=True)
        return paramiko.AUTH_SUCCESSFUL if is_right else paramiko.AUTH_FAILED

    def check_channel_direct_tcpip_request(self, chanid, origin, destination):
        self.ports[chanid] = destination[1]
        return paramiko.OPEN_SUCCEEDED


def forward(channel, port):
    with channel, socket.create_connection(("127.0.0.1", port)) as target:
        while True:
            (source, *_), _, _ = select.select([channel, target], [], [])
            data = source.recv(65536)
            if not data:
                return
            (target if source is channel else channel).sendall(data)


def serve(connection):
    transport = paramiko.Transport(connection)
    transport.add_server_key(paramiko.Ed25519Key(filename=HOST_KEY))
    server = Server()
    transport.start_server(server=server)
    while transport.is_active():
        if channel := transport.accept(1):
            threading.Thread(target=forward, args=(channel, server.ports[channel.get_id()]), daemon=True).start()


with socket.create_server((ADDRESS, int(PORT))) as listener:
    print("listening", flush=True)
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()
