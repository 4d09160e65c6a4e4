"""What a trial showed: its runs before and after, and how sure a difference is."""
