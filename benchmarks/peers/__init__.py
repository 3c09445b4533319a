"""What a skilled user of each other tool would write. A module imports only its own tool."""
