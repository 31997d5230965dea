"""One graph whose nodes have the classes."""
