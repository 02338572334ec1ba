"""Ten fictional organisations each have their own style of C and their usual flaws."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Organisation:
    name: str
    cwes: tuple[int, ...]
    context: str  # the parameter that every function takes, and its type
    context_type: str
    wrappers: str  # its own words for `WRAPPED`, in order
    failure: str  # what a failed check does
    prefix: str = ""  # of function names
    case: Literal["snake", "camel", "pascal"] = "snake"
    braces: Literal["same line", "next line", "only if needed"] = "same line"
    indent: str = "    "
    integer: str = "int"
    unsigned: str = "unsigned"

    def function_name(self, verb: str, noun: str) -> str:
        first, *rest = filter(None, (self.prefix, verb, noun))
        if self.case == "snake":
            return "_".join((first, *rest))
        return (first if self.case == "camel" else first.title()) + "".join(map(str.title, rest))

    def block(self, head: str, body: list[str]) -> list[str]:
        inner = [self.indent + line for line in body]
        if self.braces == "next line":
            return [head, "{", *inner, "}"]
        if self.braces == "only if needed" and len(body) == 1:
            return [head, *inner]
        return [head + " {", *inner, "}"]


#: These allocate, free, log with a format, consume a string, fill a buffer (or fail, on NULL too), and keep time.
WRAPPED = ("alloc", "free", "log", "emit", "fill", "tick")

# fmt: off
ORGANISATIONS = (
    Organisation("amber-routers", (120, 787, 476), "dev", "struct port", "net_alloc net_free trace send_line recv_line "
                 "poll_link", "goto out", braces="only if needed", indent="\t", unsigned="u32"),
    Organisation("birch-media", (125, 190, 369), "s", "Stream", "malloc free note put_tag get_tag sync_clock",
                 "return -1", prefix="bm"),
    Organisation("cobalt-bank", (134, 78, 401), "txn", "Ledger", "Reserve Release Audit Post Fetch Tick",
                 "return FAILED", case="pascal", braces="next line", integer="INT", unsigned="UINT"),
    Organisation("dune-storage", (415, 416, 401), "vol", "struct volume", "pool_get pool_put warn store load flush",
                 "goto fail", braces="only if needed", indent="\t"),
    Organisation("ember-games", (787, 369, 416), "game", "World", "newBlock dropBlock debug show grab nextFrame",
                 "return -1", case="camel", braces="next line", indent="  "),
    Organisation("fjord-medical", (476, 125, 134), "unit", "Monitor", "Acquire Dispose Report Display Sample Beat",
                 "return ERROR", prefix="fm", case="pascal", indent="   ", unsigned="uint32_t"),
    Organisation("garnet-cloud", (78, 120, 190), "req", "struct request", "xmalloc xfree logmsg reply input touch",
                 "return -EINVAL", indent="  "),
    Organisation("heath-motors", (369, 415, 120), "ecu", "Engine", "memGet memPut diag canSend canRead kick",
                 "goto error", case="camel", braces="next line", integer="s32", unsigned="u32"),
    Organisation("indigo-mail", (134, 416, 125), "box", "struct mailbox", "malloc free notice deliver collect ping",
                 "return 1", prefix="im", braces="only if needed"),
    Organisation("jade-meters", (401, 476, 787), "m", "meter_t", "heap_new heap_del record publish measure pulse",
                 "goto done", indent="  ", integer="int32_t", unsigned="uint32_t"),
)
# fmt: on
