"""Stand-ins for the multi-label tools of LIBSVM: trans_class.py and measure.py."""
