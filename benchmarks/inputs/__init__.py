"""Make the inputs. Each is seeded, so the same recipe gives the same files."""
