"""Encoding and parsing `tf.train.Example` and `SequenceExample`."""
