"""Reading molecules from the files, text and objects that chemists have."""
