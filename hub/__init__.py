"""Publishing encoders, galleries and exports to the Hugging Face Hub.

- `upload`: `publish`, and the check that an existing repository may be replaced.
- `contents`: the files and the card of each kind of publication. The cards' templates are in `templates/`.
- `http_errors`: retrying after rate limits, and converting the Hub client's errors.
"""

from .upload import publish

__all__ = ["publish"]
