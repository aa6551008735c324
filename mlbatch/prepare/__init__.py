"""Steps from the batch as it was read to the batch that is counted, and the facts that statistics share."""
