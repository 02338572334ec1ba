"""Each plain flaw is found with its variable and its CWE, and is gone once any ordinary check is added."""

import pytest

from tests.analysis.facts.c_evidence import evidence, flaws

HELPERS = """
static int fits(size_t n, size_t room) { return n <= room; }
static void need(size_t n, size_t room) { if (n > room) exit(1); }
static size_t at_most(size_t n, size_t room) { if (n > room) return room; return n; }
"""

#: Each has a function with a `@` in it, the flaws with the first text in that place, and other texts that mend it.
CASES = {
    "string into a buffer": (
        "void f(const char *name) { char buf[16]; @ puts(buf); out: return; }",
        [("copy", "name", 121)],
        "strcpy(buf, name);",
        "if (strlen(name) >= sizeof buf) return; strcpy(buf, name);",
        "if (strlen(name) < 16) strcpy(buf, name);",
        "size_t n = strlen(name); if (n + 1 > sizeof(buf)) goto out; strcpy(buf, name);",
        "assert(strlen(name) < sizeof buf); strcpy(buf, name);",
        "if (!fits(strlen(name) + 1, sizeof buf)) return; strcpy(buf, name);",
        "need(strlen(name) + 1, sizeof buf); strcpy(buf, name);",
        "if (!is_short(name)) return; strcpy(buf, name);",
        "int bad = too_long(name); if (bad) return; strcpy(buf, name);",
        "if (strnlen(name, 16) == 16) return; strcpy(buf, name);",
        "strncpy(buf, name, sizeof buf - 1); buf[sizeof buf - 1] = 0;",
        "strlcpy(buf, name, sizeof buf);",
        'snprintf(buf, sizeof buf, "%s", name);',
        'sprintf(buf, "%.15s", name);',
    ),
    "a check that forgets the zero": (
        "void f(const char *name) { char buf[16]; if (strlen(name) @ sizeof buf) return; strcpy(buf, name); }",
        [("copy", "name", 193)],
        ">",
        ">=",
    ),
    "a line of any length": (
        "void f(void) { char line[32]; @ puts(line); }",
        [("copy", "line", 242)],
        "gets(line);",
        "if (!fgets(line, sizeof line, stdin)) return;",
        'scanf("%31s", line);',
    ),
    "a word of any length": ('void f(void) { char w[8]; scanf("%@s", w); }', [("copy", "w", 120)], "", "7"),
    "a command": (
        "int f(const char *file) { char cmd[64]; @ }",
        [("command", "file", 78), ("copy", "file", 121)],
        'sprintf(cmd, "gzip -d %s", file); return system(cmd);',
        'return execlp("gzip", "gzip", "-d", "--", file, NULL);',
        'return execl("/bin/sh", "sh", "-c", "gzip -d \\"$1\\"", "sh", file, NULL);',
        'if (!is_plain(file)) return -1; snprintf(cmd, sizeof cmd, "gzip -d %s", file); return system(cmd);',
        'if (strpbrk(file, ";&|$`")) return -1; snprintf(cmd, 64, "gzip -d %s", file); return system(cmd);',
        'if (strcmp(file, "a.gz") != 0) return -1; snprintf(cmd, 64, "gzip -d %s", file); return system(cmd);',
    ),
    "a shell's list of arguments": (
        'void f(void) { char *job = getenv("JOB"); char *args[] = {"@", "-c", job, NULL}; execvp(args[0], args); }',
        [("command", "job", 78)],
        "/bin/sh",
        "wc",
    ),
    "a query": (
        "void f(int s, MYSQL *db) { char id[9], q[99]; recv(s, id, 8, 0); @ mysql_query(db, q); }",
        [("query", "id", 89)],
        'snprintf(q, sizeof q, "select a from t where b = %s", id);',
        'snprintf(q, sizeof q, "select a from t where b = %d", atoi(id));',
    ),
    "a path from the network": (
        "void f(int s) { char name[64]; @ unlink(name); }",
        [("path", "name", 22)],
        "recv(s, name, 63, 0);",
        'recv(s, name, 63, 0); if (strstr(name, "..")) return;',
        "fgets(name, 64, stdin);",
    ),
    "a format": (
        "void f(const char *msg) { @ }",
        [("format", "msg", 134)],
        "printf(msg);",
        'printf("%s", msg);',
        "fputs(msg, stdout);",
    ),
    "a use after release": (
        "int f(void) { int *p = malloc(sizeof *p); if (!p) return 0; *p = 1; @ }",
        [("use-after-release", "p", 416)],
        "free(p); return *p;",
        "int n = *p; free(p); return n;",
        "free(p); p = other(); return *p;",
    ),
    "a list that is freed as it is walked": (
        "void f(struct node *p) { struct node *next; @ }",
        [("use-after-release", "p", 416)],
        "for (; p; p = p->next) free(p);",
        "for (; p; p = next) { next = p->next; free(p); }",
    ),
    "a second release": (
        "void f(char *p, int early) { @ }",
        [("double-release", "p", 415)],
        "if (early) free(p); free(p);",
        "free(p); p = NULL; free(p);",
        "if (early) { free(p); return; } free(p);",
        "if (early & 2) free(p); work(); if (!(early & 2)) free(p);",
        "int done = 0; if (late()) { free(p); done = 1; } if (!done) free(p);",
        "\n#ifdef A\nfree(p);\n#else\nfree(p);\n#endif\n",
    ),
    "a field released on the way to a label": (
        "int f(struct s *s) { if (g(s)) { free(s->buf); @ goto fail; } return 0; fail: free(s->buf); return 1; }",
        [("double-release", "s->buf", 415)],
        "",
        "s->buf = NULL;",
    ),
    "a loop one too far": (
        "void f(void) { char a[8]; for (int i = 0; @; i++) a[i] = 0; puts(a); }",
        [("index", "i", 193)],
        "i <= 8",
        "i < 8",
        "i <= 7",
        "i != sizeof a",
        "i < sizeof a / sizeof a[0]",
        "i + 1 <= 8",
    ),
    "a loop over an allocation": (
        "void f(size_t n) { struct item *a = calloc(n, sizeof *a); if (!a) return; size_t i = 0;"
        " while (i @ n) { a[i].used = 0; i++; } }",
        [("index", "i", 193)],
        "<=",
        "<",
    ),
    "a size from a header": (
        "#define ROOM 32\nvoid f(const unsigned char *in) { char out[ROOM]; size_t len = in[0]; @ done: puts(out); }",
        [("copy", "len", 121)],
        "memcpy(out, in + 1, len);",
        "if (len > sizeof out) return; memcpy(out, in + 1, len);",
        "if (ROOM < len) goto done; memcpy(out, in + 1, len);",
        "if (len > ROOM) len = ROOM; memcpy(out, in + 1, len);",
        "memcpy(out, in + 1, MIN(len, sizeof out));",
        "memcpy(out, in + 1, len < ROOM ? len : ROOM);",
        "assert(len <= ROOM); memcpy(out, in + 1, len);",
        "need(len, ROOM); memcpy(out, in + 1, len);",
        "memcpy(out, in + 1, at_most(len, ROOM));",
        "int ok = fits(len, ROOM); if (ok) memcpy(out, in + 1, len);",
        "int ok = len <= ROOM; if (ok) memcpy(out, in + 1, len);",
        "if (in[0] > ROOM) return; memcpy(out, in + 1, len);",
        "memcpy(out, in + 1, len & 31);",
        "len %= ROOM; memcpy(out, in + 1, len);",
        "if (len / 4 >= 8) return; memcpy(out, in + 1, len);",
        "if (len != 4 && len != 16) return; memcpy(out, in + 1, len);",
        "switch (len) { case 4: case 16: memcpy(out, in + 1, len); }",
        "REQUIRE(len <= ROOM); memcpy(out, in + 1, len);",
        "if (unlikely(len > ROOM)) die(); memcpy(out, in + 1, len);",
    ),
    "a check that allows too much": (
        "void f(const uint8_t *in) { char out[32]; size_t n = in[0]; if (n > @) return; memcpy(out, in + 1, n); }",
        [("copy", "n", 121)],
        "64",
        "32",
    ),
    "a signed size": (
        "void f(char *text, char *in) { char out[32]; int n = atoi(getenv(text)); if (@) return; memcpy(out, in, n); }",
        [("copy", "n", 195)],
        "n > 32",
        "n < 0 || n > 32",
        "n > sizeof out",
        "(unsigned) n > 32",
    ),
    "a negative index": (
        'int f(void) { int a[10] = {0}, i; scanf("%d", &i); return @ ? a[i] : 0; }',
        [("index", "i", 127)],
        "i < 10",
        "i >= 0 && i < 10",
    ),
    "a size that is less than its header": (
        "void f(struct h *h, char *in) { char out[32]; unsigned n = ntohs(h->n);"
        " if (@) return; memcpy(out, in, n - 8); }",
        [("copy", "n", 191)],
        "n > 40",
        "n > 40 || n < 8",
    ),
    "an array in a struct": (
        "struct user { char name[8]; int admin; };\nvoid f(struct user *u) { @ }",
        [("copy", "u->name", 787)],
        'strcpy(u->name, "administrator");',
        'strcpy(u->name, "admin");',
        "memset(u->name, 0, sizeof u->name);",
    ),
    "an index into a struct's array": (
        "typedef struct { int slot[4]; int n; } table;\n"
        "void f(table *t, const uint8_t *in) { int k = in[0]; @ t->slot[k] = 1; }",
        [("index", "k", 787)],
        "",
        "if (k >= ARRAY_SIZE(t->slot)) return;",
    ),
    "a table of another file": (
        "int f(int k) { if (k < 0 || k @ ARRAY_SIZE(names)) return 0; return names[k]; }",
        [("index", "k", 193)],
        ">",
        ">=",
    ),
    "a table of this file": (
        'static const char *names[] = {"a", "b", "c"};\nvoid f(const uint8_t *in) { int k = in[0]; @ puts(names[k]); }',
        [("index", "k", 125)],
        "",
        "if (k > 2) k = 0;",
    ),
    "a copy with no room for the zero": (
        "char *f(const char *s) { char *p = malloc(@); if (p) strcpy(p, s); return p; }",
        [("copy", "s", 193)],
        "strlen(s)",
        "strlen(s) + 1",
    ),
    "a zero after a full read": (
        "void f(FILE *in) { char buf[64]; buf[fread(buf, 1, @, in)] = 0; }",
        [("index", "buf", 193)],
        "sizeof buf",
        "sizeof buf - 1",
    ),
    "a pointer's offset": (
        "void f(char *s) { char buf[16], *p = buf + 8; memcpy(p, s, @); }",
        [("copy", "p", 121)],
        "sizeof buf",
        "8",
    ),
    "a whole buffer's count at an offset": (
        "void f(int s, int used) { char line[64]; recv(s, line + used, @, 0); }",
        [("copy", "line", 121)],
        "sizeof line - 1",
        "sizeof line - used - 1",
    ),
    "a user's count into a buffer of any size": (
        "void f(struct dev *d, void *user) { struct req r; if (copy_from_user(&r, user, sizeof r)) return;"
        " @ memcpy(d->buf, r.data, r.len); }",
        [("copy", "r.len", 125)],
        "",
        "if (r.len > d->room) return;",
        "if (!is_sound(&r)) return;",
        "grow(d, r.len);",
    ),
    "a pointer before its array": (
        'void f(void) { char buf[16], *p = buf @; strcpy(p, "a"); }',
        [("copy", "p", 124)],
        "- 1",
        "+ 1",
    ),
    "a read past a packet's length": (
        "int f(const uint8_t *data, size_t size) { if (size < @) return -1; return data[2] << 8 | data[3]; }",
        [("index", "data", 125)],
        "3",
        "4",
    ),
    "a length that the packet itself gives": (
        "void f(char *out, const uint8_t *data, size_t size) { if (size < 2) return; size_t n = data[0] << 8 | data[1];"
        " @ memcpy(out, data + 2, n); }",
        [("copy", "n", 125)],
        "",
        "if (n > size - 2) return;",
        "if (data + 2 + n > data + size) return;",
    ),
    "a loop that only its input ends": (
        "void f(FILE *in) { char line[80]; int c, n = 0; while (@ (c = getc(in)) != '\\n') line[n++] = c; }",
        [("index", "n", 121)],
        "",
        "n < 79 &&",
        "n != 79 &&",
    ),
    "a size that wraps": (
        "void *f(struct h *h) { uint32_t n = ntohl(h->count); @ }",
        [("size", "n", 190)],
        "return malloc(n * 24);",
        "return calloc(n, 24);",
        "if (n > UINT32_MAX / 24) return 0; return malloc(n * 24);",
    ),
    "arithmetic on input": (
        "long f(void) { int n = atoi(getenv(NAME)); @ }",
        [("overflow", "n", 190)],
        "return n * 1000;",
        "return (long) n * 1000;",
        "if (n > INT_MAX / 1000) return 0; return n * 1000;",
    ),
    "a divisor": (
        "int f(const uint8_t *in, int total) { int parts = in[0]; @ }",
        [("division", "parts", 369)],
        "return total / parts;",
        "return parts ? total / parts : 0;",
        "if (parts < 1) return 0; return total % parts;",
        "if (parts == 0) parts = 1; return total / parts;",
        "return total / (parts + 1);",
    ),
    "an allocation that may fail": (
        "void f(void) { struct s *p = malloc(sizeof *p); @ p->n = 1; }",
        [("null", "p", 690)],
        "",
        "if (p == NULL) return;",
        "if (!p) abort();",
        "assert(p);",
        "CHECK_MEMORY(p);",
    ),
    "a null that was just tested": (
        "int f(struct s *p) { if (p @ NULL && p->n) return 1; return 0; }",
        [("null", "p", 476)],
        "==",
        "!=",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_flaw_is_found(name):
    code, expected, flawed, *_ = CASES[name]
    assert flaws(HELPERS + code.replace("@", flawed)) == expected


@pytest.mark.parametrize(("name", "mended"), [(name, text) for name, case in CASES.items() for text in case[3:]])
def test_a_check_removes_it(name, mended):
    assert flaws(HELPERS + CASES[name][0].replace("@", mended)) == []


def test_a_finding_has_a_reason_and_the_lines_of_its_path():
    [fact] = evidence(
        "void f(const uint8_t *in)\n{\n char out[32];\n size_t len = in[0];\n memcpy(out, in + 1, len);\n}"
    )
    assert (
        fact.reason == "`len` decides what `memcpy` writes to `out` (32 bytes), and nothing checks it against the size."
    )
    assert (fact.line, {step.line for step in fact.steps}) == (5, {1, 3, 4, 5})
