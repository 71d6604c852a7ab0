# Builds trees, strings, bignums and hash tables in Common Lisp's interpreter.
cat > work.lisp <<END
(defun tree (depth) (if (= depth 0) (cons nil nil) (cons (tree (1- depth)) (tree (1- depth)))))
(defun size (tree) (if (car tree) (+ 1 (size (car tree)) (size (cdr tree))) 1))
(defvar *kept* (tree 16))
(defvar *table* (make-hash-table :test 'equal))
(defun work (round)
  (let ((words (loop for i below 500 collect (princ-to-string (* round i 7919)))))
    (dolist (word words) (setf (gethash (subseq word 0 (min 4 (length word))) *table*) (make-array 20 :initial-element word)))
    (+ (size (tree 10)) (length (sort words #'string<)) (length (copy-tree (make-list 20000 :initial-element '(1 2))))
       (mod (reduce #'* (loop for i from round repeat 200 collect i)) 1009))))
(format t "~a ~a ~a~%" (loop for round from 1 to $((20 * SCALE)) sum (work round)) (size *kept*) (hash-table-count *table*))
END
command="ecl --norc --shell work.lisp"
