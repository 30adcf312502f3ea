-- Every object of a database but its tables and their own parts, with the statements that make and remove it.
-- A facet is a setting of another object, and has that one's address. `$1` tells whether this is a target.
-- Only some rows give `removal`; the others are dropped by their kind and name.
select 'pg_namespace'::regclass::oid as class, oid as id, 0 as sub, 'schema' as kind, oid as namespace, ''::name as base,
       0::oid as relation, 0::oid as other, nspowner as owner, format('CREATE SCHEMA %I', nspname) as creation,
       null::text as replacement, null::text as removal, null::text as tree, null::text[] as members, null::text as version
from pg_namespace

union all
select 'pg_extension'::regclass, oid, 0, 'extension', 0, extname, 0, 0, 0,
       format('CREATE EXTENSION IF NOT EXISTS %I SCHEMA %s CASCADE', extname, extnamespace::regnamespace),
       format('ALTER EXTENSION %I SET SCHEMA %s', extname, extnamespace::regnamespace), null, null,
       array(select nspname::text from pg_namespace where oid = extnamespace), null
from pg_extension

union all
select 'pg_collation'::regclass, oid, 0, 'collation', collnamespace, collname, 0, 0, collowner,
       format('CREATE COLLATION %s.%I (%s)', collnamespace::regnamespace, collname, concat_ws(', ',
           'provider = ' || case collprovider when 'i' then 'icu' when 'b' then 'builtin' else 'libc' end,
           -- The column that holds the locale has another name in each version.
           case when collprovider = 'c' then format('lc_collate = %L, lc_ctype = %L', collcollate, collctype)
                else format('locale = %L', coalesce(to_jsonb(c) ->> 'colllocale', to_jsonb(c) ->> 'colliculocale', collcollate)) end,
           'rules = ' || quote_literal(to_jsonb(c) ->> 'collicurules'),
           case when not collisdeterministic then 'deterministic = false' end)),
       null, null, null, null, null
from pg_collation c

union all
select 'pg_type'::regclass, t.oid, 0, 'enum', typnamespace, typname, 0, 0, typowner,
       format('CREATE TYPE %s AS ENUM (%s)', t.oid::regtype,
              (select string_agg(quote_literal(enumlabel), ', ' order by enumsortorder) from pg_enum where enumtypid = t.oid)),
       null, null, null, array(select enumlabel::text from pg_enum where enumtypid = t.oid order by enumsortorder), null
from pg_type t where typtype = 'e'

union all
select 'pg_type'::regclass, t.oid, 0, 'composite', typnamespace, typname, 0, 0, typowner,
       format('CREATE TYPE %s AS (%s)', t.oid::regtype, array_to_string(attributes, ', ')), null, null, null, attributes, null
from pg_type t join pg_class c on c.oid = typrelid and relkind = 'c', lateral (select array(
    select concat(quote_ident(attname), ' ', format_type(atttypid, atttypmod),
                  ' COLLATE ' || nullif(attcollation, own.typcollation)::regcollation)
    from pg_attribute join pg_type own on own.oid = atttypid where attrelid = c.oid and attnum > 0 order by attnum)) a(attributes)

union all
select 'pg_type'::regclass, t.oid, 0, 'range', typnamespace, typname, 0, 0, typowner,
       format('CREATE TYPE %s AS RANGE (subtype = %s, multirange_type_name = %s%s)', t.oid::regtype, rngsubtype::regtype,
              rngmultitypid::regtype, case when rngsubdiff::oid between 1 and 16383 then ', subtype_diff = ' || rngsubdiff::text end),
       null, null, null, null, null
from pg_type t join pg_range on rngtypid = t.oid

union all
select 'pg_type'::regclass, t.oid, 0, 'domain', t.typnamespace, t.typname, 0, 0, t.typowner,
       concat('CREATE DOMAIN ', t.oid::regtype, ' AS ', format_type(t.typbasetype, t.typtypmod),
              ' COLLATE ' || nullif(t.typcollation, under.typcollation)::regcollation),
       null, null, null, null, null
from pg_type t join pg_type under on under.oid = t.typbasetype

union all
select 'pg_type'::regclass, oid, 0, 'default of domain', typnamespace, typname, 0, 0, typowner,
       format('ALTER DOMAIN %s SET DEFAULT %s', oid::regtype, pg_get_expr(typdefaultbin, 0)), null,
       format('ALTER DOMAIN %s DROP DEFAULT', oid::regtype), typdefaultbin::text, array[pg_get_expr(typdefaultbin, 0)], null
from pg_type where typtype = 'd' and typdefaultbin is not null

union all
select 'pg_type'::regclass, oid, 0, 'NOT NULL of domain', typnamespace, typname, 0, 0, typowner,
       format('ALTER DOMAIN %s SET NOT NULL', oid::regtype), null, format('ALTER DOMAIN %s DROP NOT NULL', oid::regtype),
       null, null, null
from pg_type where typtype = 'd' and typnotnull

union all
select 'pg_constraint'::regclass, c.oid, 0, 'domain constraint', typnamespace, typname, 0, 0, typowner,
       format('ALTER DOMAIN %s ADD CONSTRAINT %I %s', t.oid::regtype, conname, pg_get_constraintdef(c.oid)), null,
       format('ALTER DOMAIN %s DROP CONSTRAINT %I', t.oid::regtype, conname), conbin::text, array[pg_get_constraintdef(c.oid)], null
from pg_constraint c join pg_type t on t.oid = contypid where contype = 'c'

-- An alias is a C function that gives another name to one of an extension's which anyone may call. It brings no code, and
-- its statement first makes sure of that in the target.
union all
select 'pg_proc'::regclass, p.oid, 0, case when extension > 0 then 'function alias' when prokind = 'p' then 'procedure' else 'function' end,
       pronamespace, proname, 0, coalesce(extension, 0), proowner,
       coalesce(guard || regexp_replace(pg_get_functiondef(p.oid), ' OR REPLACE', ''), pg_get_functiondef(p.oid)),
       case when extension is null then pg_get_functiondef(p.oid) end, null, null, array[lanname::text, lanpltrusted::text], null
from pg_proc p join pg_language l on l.oid = prolang left join lateral (
    select refobjid, format('DO %L; ', format(
        'BEGIN PERFORM FROM pg_proc WHERE (probin, prosrc, oidvectortypes(proargtypes), prorettype::regtype::text, proretset, proisstrict) '
        '= (%L, %L, %L, %L, %L, %L) AND has_function_privilege(''public'', oid, ''execute''); '
        'IF NOT FOUND THEN RAISE insufficient_privilege; END IF; END',
        p.probin, p.prosrc, oidvectortypes(p.proargtypes), p.prorettype::regtype, p.proretset, p.proisstrict))
    from pg_proc twin join pg_depend on (classid, objid, deptype) = ('pg_proc'::regclass, twin.oid, 'e')
    where lanname = 'c' and p.prokind = 'f' and not (p.prosecdef or p.proleakproof) and p.prosupport::oid = 0 and p.pronargdefaults = 0
      and p.proconfig is null and p.proallargtypes is null and twin.oid <> p.oid and has_function_privilege('public', twin.oid, 'execute')
      and (twin.probin, twin.prosrc, twin.proargtypes, twin.prorettype, twin.proretset, twin.proisstrict)
          = (p.probin, p.prosrc, p.proargtypes, p.prorettype, p.proretset, p.proisstrict) limit 1) alias(extension, guard) on true
where prokind <> 'a' and p.oid >= 16384 and not exists (select from pg_depend where (classid, objid, deptype) = (p.tableoid, p.oid, 'e'))

union all
select 'pg_proc'::regclass, p.oid, 0, 'aggregate', pronamespace, proname, 0, 0, proowner, creation, creation, null, null, null, null
from pg_proc p join pg_aggregate on aggfnoid = p.oid, lateral (select format(
    'CREATE OR REPLACE AGGREGATE %s.%I(%s) (%s)', pronamespace::regnamespace, proname,
    coalesce(nullif(pg_get_function_arguments(p.oid), ''), '*'), concat_ws(', ',
        'SFUNC = ' || aggtransfn::text, 'STYPE = ' || aggtranstype::regtype, 'SSPACE = ' || nullif(aggtransspace, 0),
        'INITCOND = ' || quote_literal(agginitval), 'FINALFUNC = ' || nullif(aggfinalfn::text, '-'),
        case when aggfinalextra then 'FINALFUNC_EXTRA' end,
        'FINALFUNC_MODIFY = ' || case aggfinalmodify when 'r' then 'READ_ONLY' when 's' then 'SHAREABLE' else 'READ_WRITE' end,
        'COMBINEFUNC = ' || nullif(aggcombinefn::text, '-'), 'SERIALFUNC = ' || nullif(aggserialfn::text, '-'),
        'DESERIALFUNC = ' || nullif(aggdeserialfn::text, '-'), 'MSFUNC = ' || nullif(aggmtransfn::text, '-'),
        'MINVFUNC = ' || nullif(aggminvtransfn::text, '-'), 'MSTYPE = ' || nullif(aggmtranstype, 0)::regtype,
        'MINITCOND = ' || quote_literal(aggminitval), 'MFINALFUNC = ' || nullif(aggmfinalfn::text, '-'),
        case when aggmfinalextra then 'MFINALFUNC_EXTRA' end, 'SORTOP = OPERATOR(' || nullif(aggsortop, 0)::regoper || ')',
        case proparallel when 's' then 'PARALLEL = SAFE' when 'r' then 'PARALLEL = RESTRICTED' end,
        case aggkind when 'h' then 'HYPOTHETICAL' end))) a(creation)

union all
select 'pg_operator'::regclass, oid, 0, 'operator', oprnamespace, oprname, 0, 0, oprowner,
       format('CREATE OPERATOR %s.%s (%s)', oprnamespace::regnamespace, oprname, concat_ws(', ',
           'FUNCTION = ' || oprcode::text, 'LEFTARG = ' || nullif(oprleft, 0)::regtype, 'RIGHTARG = ' || oprright::regtype,
           'COMMUTATOR = OPERATOR(' || nullif(oprcom, 0)::regoper || ')', 'NEGATOR = OPERATOR(' || nullif(oprnegate, 0)::regoper || ')',
           'RESTRICT = ' || nullif(oprrest::text, '-'), 'JOIN = ' || nullif(oprjoin::text, '-'),
           case when oprcanhash then 'HASHES' end, case when oprcanmerge then 'MERGES' end)),
       null, null, null, null, null
from pg_operator where oprcode::oid <> 0

union all
select 'pg_cast'::regclass, oid, 0, 'cast', 0, '', 0, 0, 0,
       format('CREATE CAST (%s AS %s) %s%s', castsource::regtype, casttarget::regtype,
              case castmethod when 'f' then 'WITH FUNCTION ' || castfunc::regprocedure when 'i' then 'WITH INOUT' else 'WITHOUT FUNCTION' end,
              case castcontext when 'a' then ' AS ASSIGNMENT' when 'i' then ' AS IMPLICIT' end),
       null, null, null, null, null
from pg_cast

union all
select 'pg_ts_dict'::regclass, d.oid, 0, 'text search dictionary', dictnamespace, dictname, 0, 0, dictowner,
       format('CREATE TEXT SEARCH DICTIONARY %s (TEMPLATE = %s.%I%s)', d.oid::regdictionary, tmplnamespace::regnamespace, tmplname,
              ', ' || dictinitoption),
       null, null, null, null, null
from pg_ts_dict d join pg_ts_template t on t.oid = dicttemplate

union all
select 'pg_ts_config'::regclass, c.oid, 0, 'text search configuration', cfgnamespace, cfgname, 0, 0, cfgowner,
       format('CREATE TEXT SEARCH CONFIGURATION %s (PARSER = %s.%I)%s', c.oid::regconfig, prsnamespace::regnamespace, prsname, (
           select string_agg(format('; ALTER TEXT SEARCH CONFIGURATION %s ADD MAPPING FOR %I WITH %s', c.oid::regconfig, alias, dictionaries),
                             '' order by tokid)
           from ts_token_type(cfgparser) join (
               select maptokentype, string_agg(mapdict::regdictionary::text, ', ' order by mapseqno) from pg_ts_config_map
               where mapcfg = c.oid group by 1) mapped(tokid, dictionaries) using (tokid))),
       null, null, null, null, null
from pg_ts_config c join pg_ts_parser p on p.oid = cfgparser

-- A sequence that only its own serial or identity column draws from is a part of that table.
union all
select 'pg_class'::regclass, case when is_ownership then tie.refobjid else c.oid end, case when is_ownership then tie.refobjsubid else 0 end,
       case when is_ownership then 'ownership of a sequence by' else 'sequence' end, relnamespace, relname, 0,
       case when is_ownership then c.oid else 0 end, relowner,
       case when is_ownership then format('ALTER SEQUENCE %s OWNED BY %s.%I', c.oid::regclass, tie.refobjid::regclass, attname)
            else format('CREATE SEQUENCE %s %s', c.oid::regclass, options) end,
       case when not is_ownership then format('ALTER SEQUENCE %s %s', c.oid::regclass, options) end,
       case when is_ownership then format('ALTER SEQUENCE %s OWNED BY NONE', c.oid::regclass) end, null,
       array[format('AS %s INCREMENT %s', seqtypid::regtype, sign(seqincrement))], null
from pg_sequence join pg_class c on c.oid = seqrelid
left join pg_depend tie on (tie.classid, tie.objid, tie.refclassid, tie.deptype) = ('pg_class'::regclass, c.oid, 'pg_class'::regclass, 'a')
left join pg_attribute on (attrelid, attnum) = (tie.refobjid, tie.refobjsubid)
join (values (false), (true)) facet(is_ownership) on not is_ownership or tie.objid is not null, lateral (select format(
    'AS %s INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s %sCYCLE', seqtypid::regtype, seqincrement, seqmin, seqmax, seqstart,
    seqcache, case when not seqcycle then 'NO ' end)) o(options)
where $1 or (select bool_and((adrelid, adnum) = (tie.refobjid, tie.refobjsubid) and adbin::text ~ '^\{FUNCEXPR :funcid (1574|48[01]|714) '
                             and adbin::text !~ '\{CONST.*\{CONST|\{OPEXPR|:funcformat 1' or relispartition)
             from pg_depend join pg_attrdef f on classid = 'pg_attrdef'::regclass and objid = f.oid join pg_class on pg_class.oid = adrelid
             where refclassid = 'pg_class'::regclass and refobjid = c.oid and tie.objid is not null) is not true

union all
select 'pg_class'::regclass, c.oid, 0, case relkind when 'v' then 'view' else 'materialized view' end, relnamespace, relname, 0, 0, relowner,
       case relkind when 'v' then 'CREATE VIEW ' || definition else 'CREATE MATERIALIZED VIEW ' || definition || ' WITH NO DATA' end,
       case relkind when 'v' then 'CREATE OR REPLACE VIEW ' || definition end, null, ev_action::text, null, r.xmin::text
from pg_class c join pg_rewrite r on ev_class = c.oid and rulename = '_RETURN', lateral (select
    c.oid::regclass || coalesce(' WITH (' || array_to_string(reloptions, ', ') || ')', '') || ' AS' || rtrim(pg_get_viewdef(c.oid), ';')) d(definition)

-- Each refresh writes the view's row anew.
union all
select 'pg_class'::regclass, oid, 0, 'contents of', relnamespace, relname, 0, 0, 0, format('REFRESH MATERIALIZED VIEW %s', oid::regclass),
       null, format('REFRESH MATERIALIZED VIEW %s WITH NO DATA', oid::regclass), null, null, xmin::text
from pg_class where relkind = 'm' and relispopulated

union all
select 'pg_rewrite'::regclass, oid, 0, 'rule', 0, '', ev_class, 0, 0,
       pg_get_ruledef(oid) || case when ev_enabled in ('D', 'R') then format(' ALTER TABLE %s DISABLE RULE %I', ev_class::regclass, rulename) else '' end,
       null, null, null, null, xmin::text
from pg_rewrite where rulename <> '_RETURN'

-- One that fires for a replica's writes would fire for walmask's.
union all
select 'pg_trigger'::regclass, oid, 0, 'trigger', 0, '', tgrelid, 0, 0,
       pg_get_triggerdef(oid) || case when tgenabled in ('D', 'R') then format('; ALTER TABLE %s DISABLE TRIGGER %I', tgrelid::regclass, tgname) else '' end,
       null, null, null, null, xmin::text
from pg_trigger where not tgisinternal and tgparentid = 0

union all
select 'pg_policy'::regclass, oid, 0, 'policy', 0, '', polrelid, 0, 0,
       concat(format('CREATE POLICY %I ON %s', polname, polrelid::regclass), case when not polpermissive then ' AS RESTRICTIVE' end,
              ' FOR ', case polcmd when 'r' then 'SELECT' when 'a' then 'INSERT' when 'w' then 'UPDATE' when 'd' then 'DELETE' else 'ALL' end,
              ' TO ', (select string_agg(case role when 0 then 'PUBLIC' else role::regrole::text end, ', ') from unnest(polroles) role),
              ' USING (' || pg_get_expr(polqual, polrelid) || ')', ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'),
       null, null, null, null, xmin::text
from pg_policy

union all
select 'pg_statistic_ext'::regclass, oid, 0, 'statistics', stxnamespace, stxname, stxrelid, 0, 0, pg_get_statisticsobjdef(oid)
           || case when stxstattarget >= 0 then format('; ALTER STATISTICS %s.%I SET STATISTICS %s', stxnamespace::regnamespace, stxname, stxstattarget) else '' end,
       null, null, null, null, null
from pg_statistic_ext

-- What a partition or a view has of its own. `members` add it while rows are written.
union all
select 'pg_class'::regclass, c.oid, 0, 'index', 0, '', indrelid, 0, 0,
       case c.relkind when 'I' then regexp_replace(pg_get_indexdef(c.oid), ' ON ONLY ', ' ON ') else pg_get_indexdef(c.oid) end
           || case when indisvalid then '' else ' NOT VALID' end,
       null, null, null, case c.relkind when 'i' then array[regexp_replace(pg_get_indexdef(c.oid), ' INDEX ', ' INDEX CONCURRENTLY ')] end, null
from pg_index join pg_class c on c.oid = indexrelid join pg_class t on t.oid = indrelid
where (t.relispartition or t.relkind = 'm') and not c.relispartition and (indisvalid or $1)

union all
select 'pg_constraint'::regclass, k.oid, 0, 'constraint', 0, '', conrelid, 0, 0, head || pg_get_constraintdef(k.oid), null,
       format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname), conbin::text,
       case when relkind = 'p' or not convalidated or condeferrable then null
            when contype in ('c', 'f') then array[head || pg_get_constraintdef(k.oid) || ' NOT VALID',
                                                  format('ALTER TABLE %s VALIDATE CONSTRAINT %I', conrelid::regclass, conname)]
            when contype in ('p', 'u') then array[
                format('DROP INDEX IF EXISTS %s', conindid::regclass), regexp_replace(pg_get_indexdef(conindid), ' INDEX ', ' INDEX CONCURRENTLY '),
                format('%s%s USING INDEX %I', head, case contype when 'p' then 'PRIMARY KEY' else 'UNIQUE' end, conname)] end, null
from pg_constraint k join pg_class t on t.oid = conrelid, lateral (select format('ALTER TABLE %s ADD CONSTRAINT %I ', conrelid::regclass, conname)) h(head)
where relispartition and contype in ('p', 'u', 'c', 'x', 'f') and conparentid = 0 and coninhcount = 0

union all
select 'pg_attrdef'::regclass, f.oid, 0, 'default', 0, '', adrelid, 0, 0,
       format('ALTER TABLE %s ALTER %I SET DEFAULT %s', adrelid::regclass, a.attname, pg_get_expr(adbin, adrelid)), null,
       format('ALTER TABLE %s ALTER %I DROP DEFAULT', adrelid::regclass, a.attname), adbin::text, null, null
from pg_attrdef f join pg_class t on t.oid = adrelid join pg_attribute a on (a.attrelid, a.attnum) = (adrelid, adnum)
where relkind = 'v' or not relispartition and a.attgenerated = '' and exists (
    -- Its function comes after the tables.
    select from pg_depend calls join pg_depend reads on (reads.classid, reads.objid) = (calls.refclassid, calls.refobjid)
    join pg_class used on (reads.refclassid, reads.refobjid) in ((used.tableoid, used.oid), ('pg_type'::regclass, used.reltype))
    where (calls.classid, calls.objid, calls.refclassid) = (f.tableoid, f.oid, 'pg_proc'::regclass) and used.relkind in ('r', 'p', 'v', 'm')
      and reads.deptype = 'n') or relispartition and a.attgenerated = '' and not exists (
    select from pg_inherits join pg_attribute above on above.attrelid = inhparent and above.attname = a.attname
                            join pg_attrdef same on (same.adrelid, same.adnum) = (above.attrelid, above.attnum)
    where inhrelid = t.oid and regexp_replace(same.adbin::text, ':location -?\d+', '', 'g') = regexp_replace(f.adbin::text, ':location -?\d+', '', 'g'))

union all
select 'pg_class'::regclass, a.attrelid, a.attnum, 'NOT NULL of', 0, '', a.attrelid, 0, 0,
       format('ALTER TABLE %s ALTER %I SET NOT NULL', a.attrelid::regclass, a.attname), null,
       format('ALTER TABLE %s ALTER %I DROP NOT NULL', a.attrelid::regclass, a.attname), null, null, null
from pg_inherits join pg_class t on t.oid = inhrelid and relispartition and relkind in ('r', 'p')
join pg_attribute a on a.attrelid = inhrelid and a.attnum > 0 and a.attnotnull
join pg_attribute above on above.attrelid = inhparent and above.attname = a.attname and not above.attnotnull

union all
select 'pg_class'::regclass, inhrelid, 0, 'inheritance of', 0, '', inhrelid, inhparent, 0,
       format('ALTER TABLE %s INHERIT %s', inhrelid::regclass, inhparent::regclass), null,
       format('ALTER TABLE %s NO INHERIT %s', inhrelid::regclass, inhparent::regclass), null, null, null
from pg_inherits join pg_class t on t.oid = inhrelid and not relispartition and relkind = 'r'

-- No command marks a column as only inherited. pg_upgrade does it in this way too.
union all
select 'pg_class'::regclass, t.oid, 0, 'marks on the inherited columns of', 0, '', t.oid, 0, 0, format(
           'UPDATE pg_catalog.pg_attribute SET attislocal = attname <> ALL (%2$L) WHERE attrelid = %1$L::regclass AND attinhcount > 0; '
           'UPDATE pg_catalog.pg_constraint SET conislocal = conname <> ALL (%3$L) WHERE conrelid = %1$L::regclass AND coninhcount > 0',
           t.oid::regclass, array(select attname from pg_attribute where attrelid = t.oid and not attislocal and not attisdropped order by 1),
           array(select conname from pg_constraint where conrelid = t.oid and not conislocal and contype = 'c' order by 1)),
       null, '', null, null, null
from pg_class t where relkind = 'r' and not relispartition and t.oid in (select inhrelid from pg_inherits)
  and exists (select from pg_attribute where attrelid = t.oid and not attislocal and not attisdropped)

union all
select 'pg_class'::regclass, t.oid, 0, kind, 0, '', t.oid, 0, 0, format('ALTER TABLE %s ', t.oid::regclass) || creation, null,
       format('ALTER TABLE %s ', t.oid::regclass) || removal, null, null, null
from pg_class t, array_to_string(reloptions || array(select 'toast.' || unnest(reloptions) from pg_class where oid = t.reltoastrelid), ', ') options,
     lateral (values
    ('row security of', relrowsecurity, 'ENABLE ROW LEVEL SECURITY', 'DISABLE ROW LEVEL SECURITY'),
    ('forced row security of', relforcerowsecurity, null, null),
    ('unlogged state of', relpersistence = 'u', null, null),
    ('row type of', reloftype <> 0, null, null),
    ('replica identity of', relreplident <> 'd',
     'REPLICA IDENTITY ' || coalesce(case relreplident when 'f' then 'FULL' when 'i' then (
         select format('USING INDEX %I', relname) from pg_index join pg_class c on c.oid = indexrelid where indrelid = t.oid and indisreplident) end,
         'NOTHING'), 'REPLICA IDENTITY DEFAULT'),
    ('storage parameters of', options <> '', format('SET (%s)', options),
     format('RESET (%s)', regexp_replace(options, '=[^,]*', '', 'g')))) setting(kind, is_set, creation, removal)
where relkind in ('r', 'p') and is_set and t.oid >= 16384

union all
select 'pg_class'::regclass, indrelid, 0, 'clustering of', 0, '', indrelid, 0, 0,
       format('ALTER TABLE %s CLUSTER ON %I', indrelid::regclass, relname), null, format('ALTER TABLE %s SET WITHOUT CLUSTER', indrelid::regclass),
       null, null, null
from pg_index join pg_class c on c.oid = indexrelid where indisclustered

union all
select 'pg_class'::regclass, attrelid, attnum, 'storage of', 0, '', attrelid, 0, 0,
       format('ALTER TABLE ONLY %s ALTER %I SET STATISTICS %s, ALTER %2$I SET STORAGE %4$s%5$s%6$s', attrelid::regclass, attname, coalesce(attstattarget, -1),
              modes[strpos('pemx', attstorage::text)],
              format(', ALTER %I SET COMPRESSION ', attname) || case attcompression when 'p' then 'pglz' when 'l' then 'lz4' end,
              format(', ALTER %I SET (', attname) || array_to_string(attoptions, ', ') || ')'), null,
       format('ALTER TABLE ONLY %s ALTER %I SET STATISTICS -1, ALTER %2$I SET STORAGE %3$s, ALTER %2$I SET COMPRESSION default, '
              'ALTER %2$I RESET (n_distinct, n_distinct_inherited)', attrelid::regclass, attname, modes[strpos('pemx', typstorage::text)]), null, null, null
from pg_attribute join pg_class t on t.oid = attrelid and relkind in ('r', 'p', 'm') join pg_type y on y.oid = atttypid,
     (select '{PLAIN,EXTERNAL,MAIN,EXTENDED}'::text[]) m(modes)
where attnum > 0 and (attstattarget > -1 or attstorage <> typstorage or attcompression <> '' or attoptions is not null)

-- `members` is its text. The statement needs its object's name, and is put together by the reader.
union all
select classoid, objoid, objsubid, 'comment on', 0, '', 0, 0, 0, '', null, null, null, array[description], null
from pg_description where classoid not in ('pg_extension'::regclass, 'pg_publication'::regclass, 'pg_largeobject'::regclass)

-- What walmask never creates. Most of it needs a superuser, or holds credentials.
union all
select class, id, 0, kind, namespace, base, 0, 0, 0, null, null, null, null, null, null from (
    select 'pg_class'::regclass::oid, oid, 'foreign table', relnamespace, relname from pg_class where relkind = 'f' and not relispartition
    union all select 'pg_foreign_server'::regclass, oid, 'server', 0, srvname from pg_foreign_server
    union all select 'pg_opclass'::regclass, oid, 'operator class', opcnamespace, opcname from pg_opclass
    union all select 'pg_type'::regclass, oid, 'base type', typnamespace, typname from pg_type where typtype = 'b'
    union all select 'pg_event_trigger'::regclass, oid, 'event trigger', 0, evtname from pg_event_trigger
              where evtfoid not in (select oid from pg_proc where proname = 'unpublish')
    union all select 'pg_largeobject'::regclass, 16384, 'large objects', 0, '' where exists (select from pg_largeobject_metadata)
) unsupported(class, id, kind, namespace, base)
