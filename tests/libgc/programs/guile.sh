# Threads that use weak tables, guardians and continuations, among lists, strings and bignums.
cat > work.scm <<'END'
(use-modules (srfi srfi-1) (ice-9 threads))
(define rounds (string->number (cadr (command-line))))
(define (tree depth) (if (= depth 0) (cons #f #f) (cons (tree (- depth 1)) (tree (- depth 1)))))
(define (size tree) (if (car tree) (+ 1 (size (car tree)) (size (cdr tree))) 1))
(define (most? part whole) (> part (* 0.9 whole)))
(define (entries table) (hash-fold (lambda (key value count) (+ count 1)) 0 table))

;; Walks a tree that only the suspended continuation holds.
(define (leaves-by-continuation depth)
  (let ((return #f) (resume #f) (total 0))
    (define (walk node)
      (if (car node)
          (begin (walk (car node)) (walk (cdr node)))
          (call/cc (lambda (k) (set! resume k) (return 1)))))
    (let loop ()
      (let ((found (call/cc (lambda (k) (set! return k) (if resume (resume #f) (walk (tree depth))) (return 0)))))
        (set! total (+ total found))
        (if (= found 0) total (loop))))))

(define (churn round)
  (let ((words (map (lambda (i) (number->string (* round i 7919.5))) (iota 300))))
    (+ (size (tree 11)) (string-length (string-join (sort words string<?)))
       (modulo (fold * 1 (iota 200 round)) 1009) (leaves-by-continuation 4))))

(define (work seed)
  (let ((by-key (make-weak-key-hash-table)) (by-value (make-weak-value-hash-table)) (guardian (make-guardian))
        (kept (map list (iota 500 seed))))
    (define (register! item index)
      (hashq-set! by-key item (number->string (car item)))
      (hashv-set! by-value index item))
    (for-each (lambda (item) (register! item (car item)) (guardian item)) kept)
    (for-each (lambda (i) (register! (list i) (- -1 i)) (guardian (vector i))) (iota 500))
    (let ((total (fold + 0 (map churn (iota rounds 1)))))
      (gc) (gc)
      (list total
            (count (lambda (item) (equal? (hashq-ref by-key item) (number->string (car item)))) kept)
            (count (lambda (item) (eq? (hashv-ref by-value (car item)) item)) kept)
            (most? 500 (entries by-key))
            (most? 500 (entries by-value))
            guardian kept))))

(define results (map join-thread (map (lambda (seed) (call-with-new-thread (lambda () (work seed)))) '(0 1000))))
;; Another thread runs the finalizers, so the guardian may fill late.
(define (drain guardian)
  (let loop ((returned '()) (tries 0))
    (cond ((guardian) => (lambda (item) (loop (cons item returned) tries)))
          ((or (most? (length returned) 500) (= tries 100)) (list (most? (length returned) 500) (every vector? returned)))
          (else (gc) (usleep 10000) (loop returned (+ tries 1))))))
(for-each (lambda (result) (write (append (take result 5) (drain (sixth result)))) (newline)) results)
END
command="guile-3.0 --no-auto-compile work.scm $((10 * SCALE))"
