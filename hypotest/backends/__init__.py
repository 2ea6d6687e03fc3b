"""Programs, and the two ways to run one: `trace` and `packed`. They know nothing of patches, paths or claims."""

import hypotest.models  # noqa: F401, as it prepares the import of transformers
