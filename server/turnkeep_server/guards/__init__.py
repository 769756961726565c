"""Runs the operator's guards over what comes in, what goes out, and the calls that models make."""
