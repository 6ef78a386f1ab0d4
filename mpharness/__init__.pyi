# The names that `__init__.py` loads on first use, for type checkers and editors.

from mpharness import references as references
from mpharness.api.entry import check as check
from mpharness.api.entry import check_moe as check_moe
from mpharness.api.entry import open_session as open_session
from mpharness.api.preflight.job import preflight as preflight
from mpharness.api.results import CaseResult as CaseResult
from mpharness.api.results import CheckFailed as CheckFailed
from mpharness.api.results import Result as Result
from mpharness.api.session import Session as Session
from mpharness.backends.base import Backend as Backend
from mpharness.backends.base import Call as Call
from mpharness.backends.base import Context as Context
from mpharness.references import quantized as quantized
from mpharness.spec.arithmetic import Arithmetic as Arithmetic
from mpharness.spec.cases import Case as Case
from mpharness.spec.contract import Contract as Contract
from mpharness.spec.errors import LibraryError as LibraryError
from mpharness.spec.errors import Unsupported as Unsupported
from mpharness.spec.errors import UsageError as UsageError
from mpharness.spec.findings import Finding as Finding
from mpharness.spec.records import Library as Library
