"""From a validated file to the services that it starts, and from those to the files that deploy them."""
