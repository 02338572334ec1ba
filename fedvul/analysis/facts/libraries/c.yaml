# What the C, POSIX, Windows and C++ libraries do, with the Linux kernel and some libraries that many programs use.
# The keys are the fields of `Entry` in library.py. Of the names with `*`, a later line wins.
format_version: 1
c:
  # A project's own functions that by their name end the program, or vouch for their arguments.
  "*die *die_* *fatal* *panic* *abort* *_exit *exit_* *throw* *raise* usage* *bail* oom* *no_mem* *out_of_mem*": {exits: true}
  "*check* *valid* *verify* *ensure* *sanit* *clamp* *expect* *require*": {checks: 0..}
  "*free *_destroy": {may_release: only}
  "*assert* BUG_UNLESS": {asserts: 0}
  "*assert*eq* *assert_ne* *assert*cmp* *assert*null* *assert*false*": {checks: 0..} # Its first argument need not be true.
  exit _exit _Exit quick_exit abort longjmp siglongjmp pthread_exit ExitProcess err errx BUG unreachable: {exits: true}
  BUG_ON: {checks: 0}

  # Input. What is `local` comes from whoever runs the program, who may name any file.
  getenv secure_getenv _wgetenv: {input: result, marks: local}
  getpass readline: {like: getenv}
  optarg: {input: value, marks: local option}
  getchar getc fgetc getc_unlocked: {input: result, number: result, marks: local character}
  gets _getws: {input: 0, to: 0, marks: local}
  fgets: {input: 0, to: 0, count: 1, marks: local}
  cin.getline: {like: fgets}
  fgetws: {like: fgets, unit: 4}
  fread: {input: 0, to: 0, count: 1 2, at_most: 2, marks: local}
  recv recvfrom SSL_read: {input: 1, to: 1, count: 2, at_most: 2, fails: true}
  read pread readlink: {like: recv, marks: local}
  ReadFile: {input: 1, to: 1, count: 2, marks: local}
  copy_from_user __copy_from_user _copy_from_user: {input: 0, to: 0, count: 2}
  memcpy_from_msg: {input: 0, to: 0, count: 2}
  copy_from_sockptr: {like: copy_from_user}
  getline getdelim: {input: 0, marks: local}
  scanf wscanf: {input: none, scans: 0, marks: local}
  fscanf fwscanf: {input: none, scans: 1, uses: 0, marks: local}
  sscanf swscanf: {from: 0, scans: 1}
  atoi atol atoll atof strtol strtoll strtoul strtoull strtod strtoimax strtoumax: {number: 0, uses: 0}
  _wtoi wcstol wcstoul stoi stol stoul simple_strtol simple_strtoul: {like: atoi}

  # Numbers that are read from a stream, or decoded from bytes.
  "*read_u8 *read_uint8 *readu8 *get_u8 *get_byte *getbyte *read_byte *readbyte avio_r8 *blobbyte": {bits: 8}
  "*read_[usbl]16* *read_[bl]e16 *read_uint16* *read[us]16* *readuint16* *get_[bl]e16* *get_u16 *_r[bl]16": {bits: 16}
  "*read_[usbl]32* *read_[bl]e32 *read_uint32* *read[us]32* *readuint32* *get_[bl]e32* *get_u32 *_r[bl]32": {bits: 32}
  "*read_[usbl]64* *read_[bl]e64 *read_uint64* *read[us]64* *readuint64* *get_[bl]e64* *get_u64 *_r[bl]64": {bits: 64}
  "*read*short": {bits: 16}
  "*read*long": {bits: 32}
  get_ue_golomb get_se_golomb: {bits: 16}
  get_ue_golomb_long get_se_golomb_long ffio_read_varlen: {bits: 32}
  get_bits get_bits_long gf_bs_read_int: {bits: argument 1}
  ntohs be16toh le16toh be16_to_cpu le16_to_cpu get_unaligned_be16 get_unaligned_le16: {bits: 16, decodes: 0}
  ntohl be32toh le32toh be32_to_cpu le32_to_cpu get_unaligned_be32 get_unaligned_le32: {bits: 32, decodes: 0}
  be64toh le64toh be64_to_cpu le64_to_cpu get_unaligned_be64 get_unaligned_le64: {bits: 64, decodes: 0}
  nla_get_u8: {bits: 8, decodes: 0}
  nla_len __be16_to_cpu __le16_to_cpu be16_to_cpup le16_to_cpup nla_get_le16: {like: ntohs}
  __be32_to_cpu __le32_to_cpu be32_to_cpup le32_to_cpup nla_get_le32 nla_get_s32: {like: ntohl}
  AV_RB64 AV_RL64 nla_get_u64 nla_get_be64: {like: be64toh}
  AV_RB16 AV_RL16 nla_get_u16 nla_get_be16: {like: ntohs}
  AV_RB32 AV_RL32 nla_get_u32 nla_get_be32: {like: ntohl}
  min MIN FFMIN Min umin: {least: 0 1}
  min_t: {least: 1 2}
  "ARRAY_SIZE FF_ARRAY_ELEMS G_N_ELEMENTS ARRAYSIZE _countof nitems": {counts: 0}

  # Copies.
  memcpy memmove mempcpy CopyMemory copy_to_user __copy_to_user: {to: 0, from: 1, count: 2}
  wmemcpy wmemmove: {like: memcpy, unit: 4}
  bcopy: {to: 1, from: 0, count: 2}
  memset: {to: 0, count: 2, copies: fill}
  wmemset: {like: memset, unit: 4}
  bzero explicit_bzero: {to: 0, count: 1}
  strcpy stpcpy lstrcpy: {to: 0, from: 1, copies: string}
  wcscpy: {like: strcpy, unit: 4}
  strcat lstrcat: {to: 0, from: 1, copies: append}
  wcscat: {like: strcat, unit: 4}
  strncpy strlcpy stpncpy strscpy strlcat g_strlcpy g_strlcat: {like: strcpy, count: 2}
  wcsncpy: {like: strncpy, unit: 4}
  strncat: {like: strcat, count: 2}
  wcsncat: {like: strncat, unit: 4}
  write send sendto: {from: 1, count: 2}
  fwrite: {from: 0, count: 1 2, uses: 3}
  strlen wcslen: {length: 0}
  strnlen: {at_most: 1, uses: 0, checks: 0}
  strchr strrchr strstr strpbrk wcschr memchr: {passes: 0, uses: 0, finds: true}
  strtok strtok_r: {passes: 0, finds: true}
  strcmp strncmp strcasecmp strncasecmp memcmp wcscmp: {passes: 0 1, uses: 0 1, marks: compared}
  puts fputs: {uses: 0..}
  .c_str .data .substr .str: {passes: self}

  # Formats.
  printf wprintf vprintf vwprintf warn warnx printk: {format: 0}
  fprintf fwprintf vfprintf vfwprintf dprintf: {format: 1, uses: 0}
  syslog vsyslog g_string_printf g_string_append_printf: {format: 1}
  asprintf vasprintf: {format: 1, makes: 0}
  g_print g_printerr g_warning g_message g_critical g_strdup_printf sqlite3_mprintf: {format: 0}
  pr_err pr_warn pr_info pr_notice pr_debug request_module: {format: 0}
  dev_err dev_warn dev_info dev_dbg dev_set_name kobject_set_name seq_printf: {format: 1}
  av_log g_log kthread_run kthread_create: {format: 2}
  sprintf vsprintf: {to: 0, format: 1}
  snprintf vsnprintf _snprintf _vsnprintf scnprintf: {to: 0, count: 1, format: 2}
  swprintf vswprintf _snwprintf _vsnwprintf: {like: snprintf, unit: 4}

  # Allocation and release.
  malloc kmalloc kzalloc vmalloc vzalloc kvmalloc kvzalloc av_malloc av_mallocz OPENSSL_malloc OPENSSL_zalloc: {allocates: 0}
  calloc kcalloc kmalloc_array kvcalloc kvmalloc_array av_calloc av_malloc_array av_mallocz_array: {allocates: 0 1}
  realloc krealloc av_realloc: {allocates: 1, resizes: 0}
  devm_kzalloc devm_kmalloc: {allocates: 1}
  devm_kcalloc devm_kmalloc_array: {allocates: 1 2}
  strdup kstrdup av_strdup: {allocates: unknown, passes: 0, uses: 0}
  strndup kstrndup kasprintf devm_kasprintf devm_kstrdup kmem_cache_alloc kmem_cache_zalloc: {allocates: unknown}
  alloc_skb dev_alloc_skb skb_clone dma_alloc_coherent av_frame_alloc: {allocates: unknown}
  netdev_alloc_skb skb_copy nlmsg_new genlmsg_new usb_alloc_urb usb_alloc_coherent dma_pool_alloc: {allocates: unknown}
  alloc_workqueue alloc_ordered_workqueue create_workqueue create_singlethread_workqueue: {allocates: unknown}
  ioremap ioremap_nocache devm_ioremap pci_iomap alloc_page alloc_pages alloc_percpu alloc_etherdev: {allocates: unknown}
  av_packet_alloc av_buffer_alloc avformat_new_stream avformat_alloc_context avcodec_alloc_context3: {allocates: unknown}
  kmalloc_node kzalloc_node vmalloc_node vzalloc_node g_try_malloc g_try_malloc0 sqlite3_malloc: {allocates: 0}
  reallocarray krealloc_array av_realloc_array: {allocates: 1 2, resizes: 0}
  kmemdup: {allocates: 1, from: 0, count: 1}
  fopen _wfopen: {allocates: unknown, path: 0}
  "*malloc *mallocz": {allocates: only, never_null: true} # A project's own may end the program if it fails.
  "*alloca": {allocates: 0, never_null: stack}
  "new[] xmalloc g_malloc g_malloc0 emalloc": {allocates: 0, never_null: true}
  free kfree vfree kvfree kzfree kfree_sensitive g_free efree av_free xmlFree OPENSSL_free: {releases: 0}
  kfree_skb consume_skb dev_kfree_skb dev_kfree_skb_any dev_kfree_skb_irq free_netdev: {releases: 0}
  kfree_const kvfree_sensitive nlmsg_free sqlite3_free: {releases: 0}
  kmem_cache_free: {releases: 1}
  fclose closedir: {releases: 0, uses: 0}

  # Interpreters.
  system popen _popen _wsystem _wpopen WinExec: {command: 0}
  execl execlp execle execv execvp execve execvpe _execl _execlp _execv _execvp _wexecl _wexeclp _wexecv _wexecvp: {starts: 0..}
  _spawnl _spawnlp _spawnv _spawnvp _wspawnl _wspawnlp _wspawnv _wspawnvp posix_spawn posix_spawnp: {starts: 1..}
  open unlink remove opendir: {path: 0}
  mysql_query mysql_real_query sqlite3_exec sqlite3_prepare sqlite3_prepare_v2 PQexec: {query: 1}
