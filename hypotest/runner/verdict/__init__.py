"""The verdict engine. It owns all statistics; experiments only measure."""
