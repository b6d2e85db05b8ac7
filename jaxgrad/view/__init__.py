"""Records as text, HTML, plots, tables and logger entries. Optional libraries load on first use."""
