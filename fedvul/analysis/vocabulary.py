"""The names that mean the same in every project: keywords, and the C, POSIX, Windows and C++ libraries."""

from fedvul.analysis.heads import is_word


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


KEYWORDS = _names("""
    alignas alignof asm auto bool break case catch char class co_await co_return co_yield const const_cast constexpr
    continue decltype default delete do double dynamic_cast else enum explicit extern false float for friend goto if
    inline int long mutable namespace new noexcept nullptr operator override private protected public register
    reinterpret_cast restrict return short signed sizeof static static_assert static_cast struct switch template this
    throw true try typedef typeid typename union unsigned using virtual void volatile while NULL
    __asm__ __attribute__ __inline __inline__ __restrict __volatile__
""")
NO_RETURN = _names("exit _exit _Exit quick_exit abort longjmp siglongjmp pthread_exit ExitProcess")


def is_name(token: str) -> bool:
    return token not in KEYWORDS and is_word(token)
