"""How often hypotest's verdicts are wrong, measured on models whose true circuit is known by construction."""
