# How a file is read, for every command. null lets the file decide.
data:
  path: null
  separator: null
  header: null      # the line of the column names; 0 if there are none
  sheet: null
  encoding: utf-8
  decimal: null     # comma or point
  dayfirst: null
  missing: []       # more words that mean "no value"
threads: null
out: null
