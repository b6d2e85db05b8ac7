"""Records to findings, flow and advice: one small pure function per rule."""
