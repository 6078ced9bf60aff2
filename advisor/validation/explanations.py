"""What `explain` prints: the rules' explanations, and those of the findings that reading a file gives."""

from gpu_advisor.readers.configs import comments
from gpu_advisor.readers.configs.formats import FORMATS
from gpu_advisor.rules import assess, groups
from gpu_advisor.rules.logs import diagnosis
from gpu_advisor.rules.verifying import findings
from gpu_advisor.validation import models


def explanations() -> dict[str, str]:
    owners = (
        groups,
        diagnosis,
        findings,
        comments,
        models,
        *(kind.reader for kind in FORMATS),
    )
    own = {code: text for owner in owners for code, text in getattr(owner, "EXPLANATIONS", {}).items()}
    return dict(sorted((own | assess.explanations()).items()))
