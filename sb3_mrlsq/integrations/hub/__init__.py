"""Share runs on the Hugging Face Hub, in the zoo's repository layout and without pickles."""
