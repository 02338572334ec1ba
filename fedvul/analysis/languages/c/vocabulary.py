"""Keywords and the names of the C, POSIX, Windows and C++ libraries mean the same in every project.

Stored models rely on these lists: a name that joins one is no longer renamed or hashed as it was in training.
"""

import re
from functools import lru_cache

from fedvul.analysis.names import is_word, matches, words

_MACRO = re.compile(r"[A-Z_][A-Z\d_]*|__\w+")


KEYWORDS = words("""
    alignas alignof asm auto bool break case catch char class co_await co_return co_yield const const_cast constexpr
    continue decltype default delete do double dynamic_cast else enum explicit extern false float for friend goto if
    inline int long mutable namespace new noexcept nullptr operator override private protected public register
    reinterpret_cast restrict return short signed sizeof static static_assert static_cast struct switch template this
    throw true try typedef typeid typename union unsigned using virtual void volatile while NULL
    __asm__ __attribute__ __inline __inline__ __volatile__
""")
BASIC_TYPES = words("void char short int long float double signed unsigned bool")
INTEGER_TYPES = words("""
    size_t ssize_t ptrdiff_t intptr_t uintptr_t intmax_t uintmax_t off_t wchar_t char16_t char32_t
    int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t
""")
#: These are types, constants, objects and the words of directives.
LIBRARY_NAMES = INTEGER_TYPES | words("""
    FILE DIR va_list time_t pid_t uid_t gid_t mode_t socklen_t sockaddr sockaddr_in sockaddr_in6 pthread_t
    pthread_mutex_t BOOL BYTE WORD DWORD HANDLE SOCKET TRUE FALSE errno stdin stdout stderr argc argv
    EOF BUFSIZ FILENAME_MAX PATH_MAX MAX_PATH RAND_MAX SEEK_SET SEEK_CUR SEEK_END EXIT_SUCCESS EXIT_FAILURE
    CHAR_BIT CHAR_MIN CHAR_MAX UCHAR_MAX SHRT_MIN SHRT_MAX USHRT_MAX INT_MIN INT_MAX UINT_MAX LONG_MIN LONG_MAX
    ULONG_MAX LLONG_MIN LLONG_MAX ULLONG_MAX SIZE_MAX SSIZE_MAX INT16_MAX INT32_MIN INT32_MAX INT64_MIN INT64_MAX
    UINT8_MAX UINT16_MAX UINT32_MAX UINT64_MAX EACCES EAGAIN EBUSY EEXIST EFAULT EINTR EINVAL EIO ENOENT ENOMEM
    ENOSPC ENOSYS EOVERFLOW EPERM ERANGE O_RDONLY O_WRONLY O_RDWR O_CREAT O_EXCL O_TRUNC O_APPEND O_NOFOLLOW
    AF_INET AF_INET6 SOCK_STREAM SOCK_DGRAM INADDR_ANY INVALID_SOCKET SOCKET_ERROR
    std string wstring string_view vector unordered_map unique_ptr shared_ptr weak_ptr make_unique make_shared
    cin cout cerr endl npos define defined undef include ifdef ifndef elif endif pragma
""")
LIBRARY_FUNCTIONS = words("""
    main assert offsetof va_start va_arg va_copy va_end setjmp longjmp siglongjmp signal sigaction raise kill
    malloc calloc realloc reallocarray aligned_alloc posix_memalign memalign valloc alloca _alloca ALLOCA free
    mmap munmap mprotect memcpy memccpy mempcpy memmove memset memcmp memchr bcopy bzero memcpy_s memmove_s
    wmemcpy wmemmove wmemset wmemcmp wmemchr strcpy strncpy strlcpy stpcpy stpncpy strcat strncat strlcat strcpy_s
    strncpy_s strcat_s strncat_s strlen strnlen strcmp strncmp strcasecmp strncasecmp strcoll strxfrm strchr strrchr
    strstr strspn strcspn strpbrk strtok strtok_r strsep strdup strndup strerror wcscpy wcsncpy wcscat wcsncat wcslen
    wcsnlen wcscmp wcsncmp wcschr wcsrchr wcsstr wcstok wcsdup mbstowcs wcstombs mbtowc wctomb
    atoi atol atoll atof strtol strtoll strtoul strtoull strtod strtof abs labs llabs div rand srand random srandom
    qsort bsearch getenv putenv setenv unsetenv getopt system popen pclose exit _exit _Exit quick_exit atexit abort
    isalpha isalnum isdigit isxdigit isspace isupper islower isprint ispunct iscntrl toupper tolower iswxdigit
    sqrt pow exp log log2 log10 sin cos tan floor ceil round fabs fmod
    printf fprintf sprintf snprintf asprintf dprintf vprintf vfprintf vsprintf vsnprintf vasprintf wprintf fwprintf
    swprintf vwprintf vfwprintf vswprintf sprintf_s _snprintf _snwprintf _vsnprintf _vsnwprintf perror syslog
    scanf fscanf sscanf vscanf vfscanf vsscanf wscanf fwscanf swscanf gets fgets fgetws getc fgetc getchar ungetc
    getline getdelim puts fputs fputws putc fputc putchar fopen freopen fdopen fclose fflush fread fwrite fseek ftell
    rewind feof ferror fileno setbuf setvbuf remove rename tmpfile tmpnam tempnam mktemp mkstemp mkdtemp
    open openat creat close read pread readv write pwrite writev lseek dup dup2 pipe ioctl fcntl select poll stat
    fstat lstat access chmod fchmod chown fchown umask link symlink readlink unlink mkdir rmdir chdir chroot getcwd
    getwd realpath basename dirname opendir readdir closedir fork vfork wait waitpid execl execle execlp execv execve
    execvp getpid getuid geteuid setuid seteuid setgid getlogin getpass getpwnam getpwuid crypt dlopen dlsym dlclose
    socket bind listen accept connect shutdown send sendto sendmsg recv recvfrom recvmsg setsockopt getsockopt htons
    htonl ntohs ntohl inet_addr inet_ntoa inet_ntop inet_pton gethostbyname gethostbyaddr gethostname getaddrinfo
    freeaddrinfo time clock gettimeofday localtime gmtime mktime ctime asctime strftime sleep usleep nanosleep
    pthread_create pthread_join pthread_exit pthread_mutex_init pthread_mutex_destroy pthread_mutex_lock
    pthread_mutex_unlock pthread_cond_wait pthread_cond_signal sem_init sem_wait sem_post
    copy_from_user copy_to_user kmalloc kzalloc kcalloc krealloc kfree vmalloc vfree
    CopyMemory MoveMemory ZeroMemory SecureZeroMemory HeapAlloc HeapFree LocalAlloc LocalFree VirtualAlloc lstrcpy
    lstrcpyn lstrcat lstrlen MultiByteToWideChar WideCharToMultiByte CreateFile CreateFileA CreateFileW ReadFile
    WriteFile CloseHandle CreateProcess CreateProcessA CreateProcessW WinExec ShellExecute LoadLibrary LoadLibraryA
    LoadLibraryW FreeLibrary ExitProcess GetLastError WSAStartup WSACleanup closesocket _wfopen _wopen _wgetenv
    _wsystem _popen _wpopen at append assign back begin c_str clear copy data empty end erase find front insert
    length move pop_back push_back release reserve reset resize size substr swap
""")
NO_RETURN = words("exit _exit _Exit quick_exit abort longjmp siglongjmp pthread_exit ExitProcess")

#: These calls seed a slice. The patterns take in a project's wrappers, such as `av_mallocz` and `g_strlcpy`.
RISKY_CALLS = tuple(
    """
    *alloc* *free *freep *_free_* g_new* mmap munmap *memcpy* *memccpy *mempcpy *memmove* *memset* *memcmp *memchr
    *memdup* bcopy bzero copymemory movememory copy_to_user *str*cpy* *stp*cpy *wcs*cpy* *strcat* *strncat* *strlcat*
    *wcs*cat* *strdup* *strndup wcsdup *strlen wcslen strtok* strsep mbstowcs wcstombs multibytetowidechar *printf*
    syslog ato[ilf] atoll strto[ldf] strtoll strtoul* system _wsystem *popen execl* execv* winexec shellexecute*
    createprocess* loadlibrary* dlopen open openat fopen freopen _wfopen access chmod chown realpath getwd getcwd
    tmpnam tempnam mktemp write pwrite fwrite send sendto putenv
    """.split()  # noqa: SIM905
)
#: These bring in outside input, whose data is followed forward.
INPUT_CALLS = tuple(
    """
    gets *fgets fgetws getc fgetc getchar getline getdelim getpass *scanf* *getenv read pread readv fread readlink
    readfile *_read *_fread *recv *recvfrom *recvmsg *copy_from_user
    """.split()  # noqa: SIM905
)
#: A call fills or frees these arguments. The first row that matches counts.
_OUTPUTS = (
    (("*fscanf*", "*sscanf*", "*[fs]wscanf*"), range(2, 1000)),
    (("*scanf*",), range(1, 1000)),
    (("*cpy*", "*str*cat*", "*wcs*cat*", "*memmove*", "*memset*", "*memory", "bzero", "*free", "*realloc"), range(1)),
    (("*sprintf*", "*s[nw]printf*", "*snwprintf", "strftime", "mbstowcs", "wcstombs", "strtok*"), range(1)),
    (("*gets", "fgetws", "*fread", "getcwd", "getwd", "*copy_from_user", "copy_to_user"), range(1)),
    (("read", "pread", "*_read", "readlink", "readfile", "*recv", "*recvfrom", "realpath", "bcopy"), range(1, 2)),
)


def is_macro(token: str) -> bool:
    return bool(_MACRO.fullmatch(token))


@lru_cache(maxsize=1 << 16)
def is_name(token: str) -> bool:
    return token not in KEYWORDS and is_word(token)


@lru_cache(maxsize=1 << 16)
def output_arguments(function: str) -> range:
    return next((arguments for patterns, arguments in _OUTPUTS if matches(function, patterns)), range(0))
