"""Interprets the sm_90 machine code of real launches, checks what they write, and counts their cost."""
