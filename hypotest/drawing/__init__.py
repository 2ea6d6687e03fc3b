"""Drawing, for the report and the instruments: every picture is made as SVG, and may be converted to PDF or PNG."""
