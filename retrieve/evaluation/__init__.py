"""How well a retriever finds things, and how well tubes cover people."""
