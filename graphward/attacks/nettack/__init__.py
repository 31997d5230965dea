"""Nettack (Zügner, Akbarnejad and Günnemann, 2018): few edits that flip one node's class."""
