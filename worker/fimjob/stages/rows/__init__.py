"""The intermediate row formats between mining and writing, and the measures of rows."""
