"""Programs, and the two ways to run one: `trace` and `packed`."""

import hypotest.models  # noqa: F401, as it prepares the import of transformers
