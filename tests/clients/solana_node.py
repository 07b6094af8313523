"""A JSON-RPC front for LiteSVM, the real Solana runtime, posing as devnet. It prints its URL.

Each transaction gets a slot of its own, and is confirmed at once. Methods that start with `test`
set up and read accounts. The Memo program stands in for Lighthouse, and so takes any text.
"""

import base64
import json
import struct
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from solders.account import Account
from solders.instruction import AccountMeta, Instruction
from solders.keypair import Keypair
from solders.litesvm import LiteSVM
from solders.message import MessageV0
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.token.associated import get_associated_token_address
from solders.transaction import VersionedTransaction
from solders.transaction_metadata import FailedTransactionMetadata

GENESIS = "EtWTRABZaYq6iMfeYKouRu166VU2xqa1wcaWoxPkrZBG"
TOKEN = Pubkey.from_string("TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA")
USDC = Pubkey.from_string("4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU")
MEMO = Pubkey.from_string("MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr")
LIGHTHOUSE = Pubkey.from_string("L2TExMFKdjpN9kozasaurPirfHy9P8sbXoAN1qA3S95")

svm = LiteSVM()
svm.add_program(LIGHTHOUSE, svm.get_account(MEMO).data)
landed = {}
skipped_secs = []


def put(address, data):
    svm.set_account(address, Account(svm.minimum_balance_for_rent_exemption(len(data)), data, TOKEN))


def token_account(owner):
    return get_associated_token_address(Pubkey.from_string(owner), USDC)


def in_context(value):
    return {"context": {"slot": len(landed)}, "value": value}


def account_info(address, _options=None):
    account = svm.get_account(Pubkey.from_string(address))
    return in_context(
        account
        and {
            "data": [base64.b64encode(account.data).decode(), "base64"],
            "owner": str(account.owner),
            "lamports": account.lamports,
            "executable": account.executable,
            "space": len(account.data),
        }
    )


def error_of(result):
    return str(result.err()) if isinstance(result, FailedTransactionMetadata) else None


def simulate(encoded, options):
    svm.with_sigverify(options.get("sigVerify", False))
    result = svm.simulate_transaction(VersionedTransaction.from_bytes(base64.b64decode(encoded)))
    svm.with_sigverify(True)
    return in_context({"err": error_of(result), "logs": []})


def token_balances(keys):
    found = [(at, svm.get_account(key)) for at, key in enumerate(keys)]
    return [
        {
            "accountIndex": at,
            "mint": str(Pubkey(account.data[:32])),
            "owner": str(Pubkey(account.data[32:64])),
            "uiTokenAmount": {"amount": str(struct.unpack_from("<Q", account.data, 64)[0]), "decimals": 6},
        }
        for at, account in found
        if account and account.owner == TOKEN and len(account.data) == 165
    ]


def send(encoded, _options):
    transaction = VersionedTransaction.from_bytes(base64.b64decode(encoded))
    name = str(transaction.signatures[0])
    if name not in landed:
        keys = transaction.message.account_keys
        before = token_balances(keys)
        error = error_of(svm.send_transaction(transaction))
        if svm.get_transaction(Signature.from_string(name)) is not None:
            landed[name] = {
                "slot": len(landed) + 1,
                "transaction": [encoded, "base64"],
                "meta": {"err": error, "preTokenBalances": before, "postTokenBalances": token_balances(keys)},
                "accounts": [str(key) for key in keys],
            }
    return name


def status(name):
    found = landed.get(name)
    return found and {"slot": found["slot"], "err": found["meta"]["err"], "confirmationStatus": "confirmed"}


def history(address, options):
    names = [name for name, one in reversed(landed.items()) if address in one["accounts"]]
    start = names.index(options["before"]) + 1 if "before" in options else 0
    return [{"signature": name, "slot": landed[name]["slot"]} for name in names[start:][: options.get("limit", 1000)]]


class UnsupportedVersionError(Exception):
    pass


def transaction_named(name, options):
    found = landed.get(name)
    if found and found.get("version", 0) > options.get("maxSupportedTransactionVersion", 0):
        raise UnsupportedVersionError
    return found


def clutter(owner, count, version):
    """Adds transactions of other programs to the history of an owner's token account."""
    for _ in range(count):
        entry = {"slot": len(landed) + 1, "transaction": ["", "base64"], "meta": {"err": None}, "version": version}
        landed[str(Signature.new_unique())] = {**entry, "accounts": [str(token_account(owner))]}


def fund(owner, amount):
    head = bytes(USDC) + bytes(Pubkey.from_string(owner)) + struct.pack("<Q36xB", amount, 1)
    put(token_account(owner), head.ljust(165, b"\0"))


def tokens(owner):
    account = svm.get_account(token_account(owner))
    return struct.unpack_from("<Q", account.data, 64)[0] if account and account.data else None


def transfer(seed, recipient, amount):
    owner = Keypair.from_seed(bytes.fromhex(seed))
    svm.airdrop(owner.pubkey(), 10**9)
    accounts = [AccountMeta(token_account(address), False, True) for address in (str(owner.pubkey()), recipient)]
    move = Instruction(TOKEN, struct.pack("<BQ", 3, amount), [*accounts, AccountMeta(owner.pubkey(), True, False)])
    message = MessageV0.try_compile(owner.pubkey(), [move], [], svm.latest_blockhash())
    return send(base64.b64encode(bytes(VersionedTransaction(message, [owner]))).decode(), None)


METHODS = {
    "getGenesisHash": lambda: GENESIS,
    "getSlot": lambda *_: len(landed),
    "getBlockTime": lambda _: int(time.time()) + sum(skipped_secs),
    "getAccountInfo": account_info,
    "getLatestBlockhash": lambda *_: in_context({"blockhash": str(svm.latest_blockhash()), "lastValidBlockHeight": 150}),
    "isBlockhashValid": lambda blockhash, _: in_context(blockhash == str(svm.latest_blockhash())),
    "simulateTransaction": simulate,
    "sendTransaction": send,
    "getSignatureStatuses": lambda names, *_: in_context([status(name) for name in names]),
    "getSignaturesForAddress": history,
    "getTransaction": transaction_named,
    "testClutter": clutter,
    "testAirdrop": lambda address: error_of(svm.airdrop(Pubkey.from_string(address), 10**9)),
    "testSkip": lambda secs: skipped_secs.append(secs) or svm.expire_blockhash(),
    "testFund": fund,
    "testTokens": tokens,
    "testTransfer": transfer,
    "testClose": lambda owner: svm.set_account(token_account(owner), Account(0, b"", Pubkey.default())),
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = {"jsonrpc": "2.0", "id": call["id"]}
        try:
            if call["method"] in METHODS:
                answer["result"] = METHODS[call["method"]](*call.get("params", []))
            else:
                answer["error"] = {"code": -32601, "message": "no such method"}
        except UnsupportedVersionError:
            answer["error"] = {"code": -32015, "message": "Transaction version (1) is not supported"}
        body = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


put(USDC, struct.pack("<36xQBB36x", 10**12, 6, 1))
HTTPServer.request_queue_size = 256
server = HTTPServer(("127.0.0.1", 0), Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
