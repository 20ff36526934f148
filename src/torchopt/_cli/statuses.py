"""Turns whatever ends a piece of work into one message and an exit status."""

from __future__ import annotations

import os
from collections.abc import Callable

from torchopt._cli.flags import UsageError
from torchopt._cli.reporter import Reporter
from torchopt._core.diagnostics import codes
from torchopt._core.passes.syntax import PipelineError
from torchopt._driver.request import INTERNAL_FAILURE, REFUSED, WRONG_USAGE, ReproducerError

CLOSED_PIPE = 141  # what a shell reports for a program that SIGPIPE ended


def status_of(work: Callable[[], int], reporter: Reporter) -> int:
    try:
        return work()
    except BrokenPipeError:
        return CLOSED_PIPE
    except (UsageError, PipelineError) as error:
        reporter.message("error", str(error))
        return WRONG_USAGE
    except (ReproducerError, UnicodeDecodeError) as error:
        reporter.message("error", str(error), codes.PARSE_ERROR)
        return REFUSED
    except OSError as error:
        reporter.message("error", f"cannot use `{error.filename or 'a file'}`: {error.strerror}", codes.FILE_ERROR)
        return REFUSED
    except Exception as error:
        if os.environ.get("TORCHOPT_TRACEBACK"):
            raise
        message = f"internal failure: {type(error).__name__}: {error} (TORCHOPT_TRACEBACK=1 shows where)"
        reporter.message("error", message, codes.INTERNAL_FAILURE)
        return INTERNAL_FAILURE
