"""The score shuffle, for the metrics that need all of a label's scores in order.

An entry is one score of one row. Its place is (curve, key): a curve is a fixed hash of its slice and label, so that
workers agree on the order with no shared vocabulary, and a key is the negated score.

    writing    each task sorts its entries, and spills them
    ranges     the client cuts the places into ranges of about equal size
    reading    a task reads one range from every spill
    sweeping   and walks along its curves, given the weight that lies above the range
"""
