"""The two kinds of S_loc, as results name them and in words. Light to import."""

S_LOC_KINDS = {"span": "over the true tube's span", "strict": "strict, as in the paper"}
