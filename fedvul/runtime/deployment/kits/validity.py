"""A certificate is refused once it has expired, and is warned of for 30 days before."""

import time

from cryptography import x509

from fedvul.results.status.wording import day, span

_SECONDS_OF_NOTICE = 30 * 86400


def end_of(*certificates_pem: bytes) -> float:
    """Returns when the first of these certificates ends, in seconds since 1970."""
    return min(x509.load_pem_x509_certificate(pem).not_valid_after_utc.timestamp() for pem in certificates_pem)


def end_in_words(ends: float) -> str:
    if (left := ends - time.time()) < 0:
        return f"expired on {day(ends)}"
    return f"expires on {day(ends)}" + (f", in {span(left)}" if left < _SECONDS_OF_NOTICE else "")


def expiry_warning(name: str, ends: float | None) -> str | None:
    if ends is None or ends - time.time() >= _SECONDS_OF_NOTICE:
        return None
    if name == "the server":
        how = "--host HOST`. Restart the server with its new kit; the sites keep theirs"
    else:
        how = (
            f"--renew --site {name}`, or `--renew --sign {name}.csr` if the site keeps its own key. Stop the site, "
            "copy sites.json to the running server, and start the site with its new kit"
        )
    return f"The certificate of {name} {end_in_words(ends)}. The organiser renews it with `fedvul provision {how}."
