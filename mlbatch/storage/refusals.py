"""Tells the faults of storage that a retry cannot mend from those that pass.

PyArrow gives an object store's answer only as the text of an OSError.
"""

import errno
import re

_DENIED = re.compile("ACCESS_DENIED|HTTP status 403|Permission denied|PERMISSION_DENIED")
_ADVICE_BY_TEXT = {
    "NO_SUCH_BUCKET|InvalidBucketName": "The bucket does not exist. Check its name, and the endpoint.",
    "INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT|InvalidToken|UNAUTHENTICATED": (
        "The credentials are not valid. Check the keys or the profile of this process, and of any workers."
    ),
    "HTTP status 301|AuthorizationHeaderMalformed": "The bucket is in another region. Set AWS_REGION to its own.",
}
_WRONG_PATH = "The path cannot be used. Check each part of it."
_ADVICE_BY_NUMBER = {
    errno.EROFS: "The file system is read-only. Choose another folder.",
    **dict.fromkeys((errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ELOOP, errno.ENAMETOOLONG), _WRONG_PATH),
}


def is_denied(error: OSError) -> bool:
    return isinstance(error, PermissionError) or bool(_DENIED.search(str(error)))


def is_unexplained(error: OSError) -> bool:
    """The answer to a HEAD has no body, so a missing key, missing rights and bad credentials can all look the same."""
    return bool(re.search(r"(ACCESS_DENIED|HTTP status 400\)) during Head", str(error)))


def lasting_cause(error: OSError) -> str | None:
    """The cause and the way out, or None if a retry may help. It may with an expired token, which a job renews."""
    for pattern, advice in _ADVICE_BY_TEXT.items():
        if re.search(pattern, str(error)):
            return advice
    if is_denied(error):
        return "Access is denied. Check the rights and the credentials of this process, and of any workers."
    return _ADVICE_BY_NUMBER.get(error.errno or 0)
