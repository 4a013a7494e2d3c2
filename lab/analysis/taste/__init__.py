"""What votes reward, as weights on named attributes of an answer."""
