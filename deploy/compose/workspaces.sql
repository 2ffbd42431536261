-- PostgreSQL's image runs this with psql, once, when its volume is empty.

create schema platform;
create table platform.workspaces (
  id text primary key,
  standing text not null default 'active',
  status text not null default 'enabled',
  time_zone text not null default 'UTC'
);
insert into platform.workspaces (id) values ('demo');
