"""The one check that all bars pass, and the fetching of bars when they are due."""
