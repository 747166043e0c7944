"""One module for each library. A module is imported only if its library is installed."""
