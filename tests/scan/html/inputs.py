"""Flawed functions, and the rows of a table that holds their fixes."""

HOSTILE = "</script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}\u202e\x1b[2J安全"

COPY = """int copy_name(struct record *record, const char *name, size_t length)
{
    char *target = record->name;
    record->flags |= HAS_NAME;
    record->length = length;
    memcpy(target, name, length);
    target[length] = 0;
    notify_change(record, NAME_FIELD);
    return record->id;
}
"""
PARSE = """int parse_header(struct stream *stream, int count)
{
    int total = 0;
    struct header *header = stream_peek(stream);
    header->version = read_byte(stream);
    header->kind = read_short(stream);
    header->table = malloc(count * sizeof(int));
    for (int at = 0; at < count; at++)
        total += header->table[at] = read_int(stream);
    stream_advance(stream, total);
    return total;
}
"""
CHECK = "    if (length >= NAME_SIZE)\n        return -1;\n"


def fix_rows(flawed, **about):
    fixed = flawed.replace("    memcpy(", f"{CHECK}    memcpy(").replace("malloc(count *", "calloc(count,")
    return [
        {"code": code, "label": label, "pair": about["commit"]} | about for label, code in enumerate([fixed, flawed])
    ]
