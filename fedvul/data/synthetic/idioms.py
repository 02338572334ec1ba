"""An idiom is what a synthetic function does. It is written as the patch that fixes it; a blank line ends it.

A line is one statement, after a mark: `-` is in the vulnerable form alone, `+` in the fixed form alone, `=` in both,
and `!` in both, as the flaw line. `head => body` is a block, `{{a | b}}` is a choice, and `$name`
is a variable or something that each organisation spells its own way.

Parameters are untrusted, except that `$ctx` is valid and `$str` is a string. Either form declares the variables of
both, so that declarations say nothing about the label.
"""

FLAWS = {
    "CWE-78": """
        - $ctx->value = system($str);
        + $ctx->value = {{atoi | puts}}($str);

        - execl("/bin/sh", "sh", "-c", $str, NULL);
        + execl("/bin/{{echo | basename}}", "tool", "--", $str, NULL);

        = snprintf($buf, sizeof($buf), "{{ls | du | stat}} %s", $str);
        - system($buf);
        + $emit($buf);

        = snprintf($buf, sizeof($buf), "{{sleep | seq}} %s", $str);
        + if (strspn($str, DIGITS) != strlen($str)) => $fail;
        ! $ctx->file = popen($buf, "r");
    """,
    "CWE-120": """
        - strcpy($buf, $str);
        + strlcpy($buf, $str, sizeof($buf));
        = $emit($buf);

        - sprintf($buf, "{{id | key | user}}=%s", $str);
        + snprintf($buf, sizeof($buf), "{{id | key | user}}=%s", $str);
        = $emit($buf);

        - strcat($ctx->name, $str);
        + strlcat($ctx->name, $str, sizeof($ctx->name));

        + if (strlen($str) >= sizeof($buf)) => $fail;
        ! strcpy($buf, $str);
        = $emit($buf);

        - if (fscanf($ctx->file, "%s", $buf) == 1) => $emit($buf);
        + if (fgets($buf, sizeof($buf), $ctx->file)) => $emit($buf);
    """,
    "CWE-125": """
        + if ($pos {{>= SLOTS | > SLOTS - 1}}) => $fail;
        ! $ctx->value = $ctx->table[$pos];

        - for ($i = 0; $i <= SLOTS; $i++) => $ctx->sum ^= $ctx->table[$i];
        + for ($i = 0; $i < SLOTS; $i++) => $ctx->sum ^= $ctx->table[$i];

        - if ($num >= SLOTS) => $fail;
        + if ($num < 0 || $num >= SLOTS) => $fail;
        ! $log("%d", $ctx->table[$num]);

        - fwrite($ctx->name, 1, $len, $ctx->file);
        + fwrite($ctx->name, 1, MIN($len, sizeof($ctx->name)), $ctx->file);
    """,
    "CWE-134": """
        - {{printf | $log}}($str);
        + {{printf | $log}}("%s", $str);

        - fprintf({{stderr | stdout | $ctx->file}}, $str);
        + fputs($str, {{stderr | stdout | $ctx->file}});

        - snprintf($buf, sizeof($buf), $str);
        + snprintf($buf, sizeof($buf), "%s", $str);
        = $emit($buf);

        - syslog({{LOG_ERR | LOG_INFO}}, $str);
        + syslog({{LOG_ERR | LOG_INFO}}, "%s", $str);
    """,
    "CWE-190": """
        + if ($len > SIZE_MAX / {{8 | 16}}) => $fail;
        ! $ctx->data = $alloc($len * {{4 | 8}});

        - $ctx->data = malloc($len * sizeof({{int | long}}));
        + $ctx->data = calloc($len, sizeof({{int | long}}));

        - if ($num < 0) => $fail;
        + if ($num < 0 || $num > INT_MAX / 1000) => $fail;
        ! $ctx->value = $num * {{60 | 100 | 1000}};

        + if ($len > SIZE_MAX - HEADER) => $fail;
        ! $ctx->data = $alloc($len + HEADER);
    """,
    "CWE-369": """
        + if ({{$step == 0 | !$step | $step < 1}}) => $fail;
        ! $ctx->sum {{/= | %=}} $step;

        - $ctx->sum = $len / $step;
        + $ctx->sum = $step ? $len / $step : 0;

        - $log("%u", $ctx->sum {{/ | %}} $step);
        + $log("%u", $ctx->sum {{/ | %}} MAX($step, 1));

        = $rc = atoi($str);
        - if ($rc < 0) => $fail;
        + if ($rc <= 0) => $fail;
        ! $ctx->value = {{100 | 1000}} / $rc;
    """,
    "CWE-401": """
        = $ptr = strdup($str);
        ! if ($ptr) => $emit($ptr);
        + free($ptr);

        = $ptr = $alloc({{64 | 256}});
        - if (!$ptr || $fill($ptr) < 0) => $fail;
        + if (!$ptr || $fill($ptr) < 0) => $free($ptr); $fail;
        = $free($ptr);

        = $ptr = realloc($ctx->data, {{128 | 512}});
        - $ctx->data = $ptr;
        + if ($ptr) => $ctx->data = $ptr;

        = $ptr = getcwd(NULL, 0);
        ! if ($ptr) => $log("%s", $ptr);
        + free($ptr);
    """,
    "CWE-415": """
        - if ($fill($ctx->data) < 0) => $free($ctx->data);
        + if ($fill($ctx->data) < 0) => $log("{{empty | short}}");
        ! $free($ctx->data);

        - if ($num) => $free($ctx->data);
        + if ($num) => $free($ctx->data); $ctx->data = NULL;
        ! $free($ctx->data);

        = $ptr = $ctx->data;
        = $free($ptr);
        - $free($ctx->data);
        + $ctx->data = NULL;
    """,
    "CWE-416": """
        - $free($node); $ctx->value = $node->value;
        + $ctx->value = $node->value; $free($node);

        - $free($ctx->data); $emit($ctx->data);
        + $emit($ctx->data); $free($ctx->data);

        - for (; $node; $node = $node->next) => $free($node);
        + while (($node = list_pop($ctx))) => $free($node);

        = $free($ctx->data);
        + $ctx->data = NULL;
        ! if ($ctx->data) => $emit($ctx->data);
    """,
    "CWE-476": """
        = $ptr = $alloc({{16 | 32 | 64}});
        + if ({{!$ptr | $ptr == NULL}}) => $fail;
        ! {{$ptr[0] = 0 | memset($ptr, 0, 16)}};
        = $ctx->data = $ptr;

        = $ptr = getenv("{{HOME | PATH | LANG}}");
        + if ({{!$ptr | $ptr == NULL}}) => $fail;
        ! $ctx->sum = strlen($ptr);

        = $ptr = strchr($str, '{{: | = | /}}');
        - $ctx->value = atoi($ptr + 1);
        + $ctx->value = $ptr ? atoi($ptr + 1) : 0;

        = $ptr = strstr($str, "{{id | key}}");
        - if ($ptr != NULL || *$ptr) => $emit($ptr);
        + if ($ptr != NULL && *$ptr) => $emit($ptr);
    """,
    "CWE-787": """
        + if ($len > sizeof($buf)) => $fail;
        ! memset($buf, {{0 | ' '}}, $len);

        - for ($i = 0; $i <= sizeof($buf); $i++) => $buf[$i] = 0;
        + for ($i = 0; $i < sizeof($buf); $i++) => $buf[$i] = 0;

        - if ($pos > SLOTS) => $fail;
        + if ($pos >= SLOTS) => $fail;
        ! $ctx->table[$pos] = $num;

        - $ctx->value = read($ctx->fd, $buf, $len);
        + $ctx->value = read($ctx->fd, $buf, sizeof($buf));

        - $ctx->table[$pos] = $num;
        + $ctx->table[$pos % SLOTS] = $num;
    """,
}

#: These statements neither make a flaw nor fix one. They surround every idiom, and stand in for a missing fix.
NEUTRAL = """
    = $tick();
    = $ctx->{{calls | hits | seq}}++;
    = $ctx->{{state | mode | ready}} = {{0 | 1 | 2}};
    = $ctx->flags {{|= | ^= | &= ~}} {{1 | 4 | 8}};
    = $ctx->{{seq | hits}} += {{2 | HEADER | $ctx->calls}};
    = $ctx->stamp = {{time(NULL) | clock()}};
    = $ctx->cursor = NULL;
    = $log("{{start | done | retry | busy}}");
    = $log("{{state | mode}} %u", $ctx->{{state | mode}});
    = fflush({{stdout | stderr}});
    = if ({{verbose | $ctx->ready | $ctx->mode == 2}}) => {{$tick() | $ctx->hits++ | $log("ready")}};
    = if ({{closing | paused | !$ctx->ready | $ctx->flags & 4}}) => $fail;
    = if ($ctx->{{state | mode | calls}} {{== 0 | != 1 | > 3 | >= LIMIT}}) => $fail;
    = if ({{closing | paused}} {{&& | ||}} $ctx->{{state | calls}} {{== 2 | > LIMIT}}) => $fail;
"""
