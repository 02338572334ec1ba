# What the C, POSIX, Windows and C++ libraries do. The keys are the fields of `Entry` in library.py.
format_version: 1
c:
  # A project's own functions that by their name end the program, or vouch for their arguments.
  "*die *die_* *fatal* *panic* *abort* *_exit *exit_* *throw* *raise* usage* *bail* oom* *no_mem* *out_of_mem*": {exits: true}
  "*check* *valid* *verify* *ensure* *sanit* *clamp* *expect*": {checks: 0..}
  "*assert* BUG_UNLESS": {asserts: 0}
  exit _exit _Exit quick_exit abort longjmp siglongjmp pthread_exit ExitProcess err errx: {exits: true}

  getenv secure_getenv _wgetenv getpass readline: {input: result}
  optarg argv: {input: value}
  getchar getc fgetc: {input: result, number: result}
  gets _getws: {input: 0, to: 0}
  fgets: {input: 0, to: 0, count: 1}
  fgetws: {input: 0, to: 0, count: 1, unit: 4}
  fread: {input: 0, to: 0, count: 1 2}
  read pread recv recvfrom SSL_read ReadFile: {input: 1, to: 1, count: 2}
  copy_from_user __copy_from_user: {input: 0, to: 0, count: 2}
  getline getdelim: {input: 0}
  scanf wscanf: {input: none, scans: 0}
  fscanf fwscanf: {input: none, scans: 1}
  sscanf swscanf: {from: 0, scans: 1}
  atoi atol atoll atof strtol strtoll strtoul strtoull strtod _wtoi wcstol stoi stol: {number: 0, uses: 0}
  ntohl ntohs be32toh be16toh le32toh le16toh: {passes: 0}

  memcpy memmove mempcpy CopyMemory copy_to_user: {to: 0, from: 1, count: 2}
  wmemcpy wmemmove: {like: memcpy, unit: 4}
  bcopy: {to: 1, from: 0, count: 2}
  memset: {to: 0, count: 2, copies: fill}
  wmemset: {like: memset, unit: 4}
  bzero: {to: 0, count: 1}
  strcpy stpcpy lstrcpy: {to: 0, from: 1, copies: string}
  wcscpy: {like: strcpy, unit: 4}
  strcat lstrcat: {to: 0, from: 1, copies: append}
  wcscat: {like: strcat, unit: 4}
  strncpy strlcpy stpncpy: {like: strcpy, count: 2}
  wcsncpy: {like: strncpy, unit: 4}
  strncat strlcat: {like: strcat, count: 2}
  wcsncat: {like: strncat, unit: 4}
  write send sendto: {from: 1, count: 2}
  fwrite: {from: 0, count: 1 2}
  strlen wcslen: {length: 0}
  strchr strrchr strstr strtok strtok_r strpbrk wcschr: {passes: 0, uses: 0}
  strcmp strncmp strcasecmp strncasecmp memcmp wcscmp puts fputs: {uses: 0}
  .c_str .data .substr: {passes: self}

  printf wprintf vprintf vwprintf warn warnx: {format: 0}
  fprintf fwprintf vfprintf vfwprintf dprintf syslog vsyslog: {format: 1}
  sprintf vsprintf: {to: 0, format: 1}
  snprintf vsnprintf _snprintf _vsnprintf: {to: 0, count: 1, format: 2}
  swprintf vswprintf _snwprintf _vsnwprintf: {like: snprintf, unit: 4}

  malloc kmalloc kzalloc vmalloc: {allocates: 0}
  calloc kcalloc: {allocates: 0 1}
  realloc: {allocates: 1}
  strdup: {allocates: unknown, passes: 0, uses: 0}
  fopen _wfopen: {allocates: unknown, path: 0}
  alloca _alloca ALLOCA: {allocates: 0, never_null: stack}
  "new[] xmalloc g_malloc g_malloc0": {allocates: 0, never_null: true}
  free kfree vfree g_free: {releases: 0}
  fclose: {releases: 0, uses: 0}

  system popen _popen _wsystem _wpopen WinExec: {command: 0}
  open unlink remove: {path: 0}
  mysql_query mysql_real_query sqlite3_exec sqlite3_prepare sqlite3_prepare_v2 PQexec: {query: 1}
