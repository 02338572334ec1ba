"""These fixes are invented, and so are their ids."""

import json
from pathlib import Path

FLAWED = """\
static int read_record(struct stream *s, struct record *out)
{
    unsigned char header[4];
    size_t length;

    if (stream_read(s, header, sizeof header) != sizeof header)
        return ERR_SHORT;
    out->kind = header[0];
    length = header[2] << 8 | header[3];
    if (out->kind == KIND_PADDING)
        return stream_skip(s, length);
    out->checksum = crc_update(s->crc, header, sizeof header);
    memcpy(out->body, s->cursor, length);
    s->cursor += length;
    s->remaining -= length;
    log_debug("read a record of %zu bytes", length);
    return ERR_NONE;
}
"""
COPY = "    memcpy(out->body, s->cursor, length);\n"
CHECK = "    if (length > RECORD_MAX)\n        return ERR_LONG;\n"
FIXED = FLAWED.replace(COPY, CHECK + COPY)
FLAWED_LINE = 13

OTHER = """\
void close_session(struct session *session, int reason)
{
    if (session->timer != NULL)
        timer_cancel(session->timer);
    notify_peers(session->group, EVENT_CLOSED, reason);
    free(session->buffer);
    session->state = STATE_CLOSED;
    log_info("closed session %d", session->id);
}
"""
OTHER_FIXED = OTHER.replace("    session->state", "    session->buffer = NULL;\n    session->state")
CVE, LATER_CVE = "CVE-2099-0001", "CVE-2099-0002"


def fix(flawed=FLAWED, fixed=FIXED, cve=CVE, **facts):
    known = {"project": "librecord", "commit": "0123456789abcdef" * 2, "path": "src/record.c", "cwes": ["CWE-787"]}
    return known | facts | {"flawed": flawed, "fixed": fixed, "cves": [cve] if cve else []}


def table(path, *fixes):
    """Writes the fixes as `fedvul data mine` would."""
    rows = [
        {name: value for name, value in one.items() if name not in ("flawed", "fixed")}
        | {"code": one[side], "label": int(side == "flawed"), "pair": f"pair-{number}"}
        for number, one in enumerate(fixes)
        for side in ("flawed", "fixed")
    ]
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def edit(code, *replacements):
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in code
        code = code.replace(old, new)
    return code
