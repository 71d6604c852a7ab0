# needs: sqlite3
# Inserts, indexes, joins and vacuums a database.
set -euo pipefail
export LC_ALL=C
$RUN sqlite3 test.db <<'SQL'
pragma synchronous=off;
create table t(id integer primary key, grp, body);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 40000)
insert into t select i, i * 7919 % 997, printf('%d-%.*c', i * 31 % 10007, i % 90, 'x') from n;
create index by_body on t(body);
select count(*), sum(length(j)) from (select json_group_array(body) j from t group by grp);
select count(*) from t a join t b on a.body = b.body where a.grp < 200;
delete from t where id % 3 = 0;
vacuum;
pragma integrity_check;
select count(distinct upper(body)) from t;
SQL
