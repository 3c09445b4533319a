"""What a person sees: summaries, descriptions, pictures and pages."""
