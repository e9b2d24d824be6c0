"""`tune`: search chains on labelled images, and measure the choice on images that played no part in it."""
