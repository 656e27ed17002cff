name: select
