"""The one engine: it reruns only the tokens and layers that an edit can change, inside an nnsight trace."""
